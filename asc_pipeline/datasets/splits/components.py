"""Connected components of a graph of strings."""

from collections.abc import Iterable


def label_components(edges: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map each node of `edges` to the least node of its connected component.

    This is a union-find with path halving. SciPy's is not used, because a run with nothing to
    compute calls this function and would spend much of its time on that import.
    """
    parents: dict[str, str] = {}

    def find_root(node: str) -> str:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parents[node]
        return node

    for edge in edges:
        lesser_root, greater_root = sorted(map(find_root, edge))
        parents[greater_root] = lesser_root
    return {node: find_root(node) for node in list(parents)}
