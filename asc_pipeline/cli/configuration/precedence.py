"""Select the file's values that the command line does not override or contradict."""

from collections.abc import Collection, Sequence

from asc_pipeline.cli.configuration.loading import ConfiguredValue

RECIPE_KEYS = {"recipe", "set"}
DATASET_KEYS = {"data", "audio_root", "column", "group_by", "group_pattern", "labels", "task"}
# For each key, the keys that contradict it, and are ignored if their source has a lower rank
EXCLUDED_KEYS = {
    "from": RECIPE_KEYS | DATASET_KEYS | {"by", "folds", "name"},
    "data": {"from"},
    "model": RECIPE_KEYS,
    "recipe": {"model"},
    "set": {"model"},
    "group_by": {"group_pattern"},
    "group_pattern": {"group_by"},
    "csv": {"json"},
}
TOP_LEVEL_RANK, TABLE_RANK, COMMAND_LINE_RANK = range(3)


def select_values(
    values: Sequence[ConfiguredValue], command_line_keys: Collection[str]
) -> list[ConfiguredValue]:
    """Return `values` without those that a higher-ranking source sets or excludes.

    For example, `asc search --model NAME` ignores a top-level `recipe`. Contradictory keys of
    equal rank are kept, so that the command refuses them.
    """
    ranks = {value.key.name: TOP_LEVEL_RANK if value.is_shared else TABLE_RANK for value in values}
    ranks |= dict.fromkeys(command_line_keys, COMMAND_LINE_RANK)
    overridden_keys = set(command_line_keys)
    for key, rank in ranks.items():
        overridden_keys |= {
            excluded for excluded in EXCLUDED_KEYS.get(key, ()) if ranks.get(excluded, rank) < rank
        }
    return [value for value in values if value.key.name not in overridden_keys]
