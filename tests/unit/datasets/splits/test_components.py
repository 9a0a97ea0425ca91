from asc_pipeline.datasets.splits.components import label_components


def test_label_components_maps_nodes_to_least_connected_node():
    edges = [("d", "e"), ("b", "c"), ("c", "e"), ("y", "x"), ("z", "z")]
    expected = dict.fromkeys("bcde", "b") | {"x": "x", "y": "x", "z": "z"}
    assert label_components(edges) == expected
