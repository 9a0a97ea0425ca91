"""Parse a recipe's YAML, rejecting duplicate keys and documents that expand without bound."""

from typing import Any

import yaml

from asc_pipeline.errors import InputError

MAX_VALUE_COUNT = 10_000
CHARACTERS_PER_VALUE = 100  # A long string counts as several values.


def parse_yaml(text: str, source_name: str) -> Any:
    """Return the document in `text`.

    Raises:
        InputError: If it is invalid or too large. The message starts with `source_name`.
    """
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source_name}{location} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source_name} is not valid YAML: {error}") from None


class _StrictLoader(yaml.SafeLoader):
    """A loader that limits the document's size, and does not let a duplicate key override another.

    An alias counts as its expanded size, so nested aliases cannot grow exponentially.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.value_count = 0
        self.value_counts_by_node_id: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Compose the next node, and add its expanded size to `value_count`."""
        initial_count = self.value_count
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        if is_alias:
            # An alias inside its own anchor has no size yet, and would expand infinitely.
            self.value_count += self.value_counts_by_node_id.get(id(node), MAX_VALUE_COUNT)
        else:
            character_count = len(node.value) if isinstance(node.value, str) else 0
            self.value_count += 1 + character_count // CHARACTERS_PER_VALUE
            self.value_counts_by_node_id[id(node)] = self.value_count - initial_count
        if self.value_count > MAX_VALUE_COUNT:
            problem = f"it exceeds the limit of {MAX_VALUE_COUNT:,} values"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Compose the next mapping, and raise if it has a duplicate key."""
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key_node, _ in node.value:
            if not isinstance(key_node.value, str):
                continue
            if key_node.value in seen_keys:
                problem = f"{key_node.value} is repeated"
                raise yaml.MarkedYAMLError(None, None, problem, key_node.start_mark)
            seen_keys.add(key_node.value)
        return node
