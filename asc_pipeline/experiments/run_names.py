"""Choose a name for a run that the user has not named."""

import re
from collections.abc import Sequence

from asc_pipeline.errors import CorruptDataError
from asc_pipeline.experiments.recipes.loading import Overrides, parse_overrides
from asc_pipeline.experiments.request import CUSTOM_RECIPE_NAME
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.manifests import read_manifest
from asc_pipeline.storage.store import Store

MAX_NAME_LENGTH = 48
MAX_PREFIX_LENGTH = 40
DIGEST_LENGTH = 7

# The fraction of its clips that a data set at a new URL must share with a run's, to be the same.
# The threshold is higher for a bucket, since the old one cannot be checked: we may have no access.
MIN_LOCAL_OVERLAP_FRACTION = 0.5
MIN_REMOTE_OVERLAP_FRACTION = 0.9


def build_default_name(
    dataset_words: Sequence[str], recipe: urls.PathOrUrl | Recipe, overrides: Overrides
) -> str:
    """Return a name such as `city-fast-svm.c=1`. If that is too long, it ends in a digest."""
    if isinstance(recipe, Recipe):
        recipe_name = CUSTOM_RECIPE_NAME
    else:
        recipe_name = re.sub(r"\.ya?ml$", "", urls.get_name(str(recipe)))
    return _append_overrides([*dataset_words, recipe_name], overrides)


def build_repetition_name(run_name: str, overrides: Overrides) -> str:
    """Return the name of a run that repeats one named `run_name`, with `overrides`."""
    return _append_overrides([run_name], overrides) if overrides else run_name


def _append_overrides(words: Sequence[str], overrides: Overrides) -> str:
    override_words = [f"{key}={value}" for key, value in sorted(parse_overrides(overrides).items())]
    full_name = _join_words([*words, *override_words])
    if len(full_name) <= MAX_NAME_LENGTH:
        return full_name
    prefix = _join_words(words)[:MAX_PREFIX_LENGTH]
    return f"{prefix}-{compute_digest(full_name)[:DIGEST_LENGTH]}"


def disambiguate_name(
    default_name: str, data_url: str, audio_root: str | None, clips: Sequence[Clip], store: Store
) -> str:
    """Return `default_name`, or a longer name if the runs of another data set have it.

    For example, once `siteA/recordings` has run as `recordings-fast`, `siteB/recordings` is named
    `siteB-recordings-fast`. If that is also taken, the name ends in a digest of the URLs.
    """
    directory_names = audio_root.split("/") if audio_root else data_url.split("/")[:-1]
    unused_names = [name for name in directory_names if _join_words([name]) not in default_name]
    candidates = [default_name]
    if unused_names:
        candidates.append(_join_words([unused_names[-1][:MAX_PREFIX_LENGTH], default_name]))
    candidates.append(f"{default_name}-{compute_digest([data_url, audio_root])[:DIGEST_LENGTH]}")

    for name in candidates:
        latest_run = next(store.runs.iterate_recent(name, skip_corrupt=True), None)
        if latest_run and _is_same_dataset(latest_run, data_url, audio_root, clips, store):
            return name
    for name in candidates:
        if not store.runs.get_last_number(name) and not store.runs.get_last_promotion_number(name):
            return name
    return candidates[-1]


def _is_same_dataset(
    run: RunRecord, data_url: str, audio_root: str | None, clips: Sequence[Clip], store: Store
) -> bool:
    """Return whether `run` was on this data set, at the same URL or before it was moved."""
    is_same_url = urls.is_same_location(data_url, run.data)
    # One table can list several sites' audio, each under its own `audio_root`.
    if is_same_url and not audio_root:
        return True
    previous_url = re.split(r"/[^/]*[*?]", run.data)[0]  # A glob's directory
    is_local = urls.is_local(previous_url)
    may_have_moved = not is_same_url and is_local
    if may_have_moved and (objects.stat_file(previous_url) or objects.list_names(previous_url)):
        return False
    if "manifest" not in run.files:
        return is_same_url
    try:
        previous_keys = set(read_manifest(store.url, run)["key"])
    except CorruptDataError:
        return is_same_url
    shared_count = len(previous_keys & {clip.key for clip in clips})
    if is_same_url:
        return shared_count > 0
    min_fraction = MIN_LOCAL_OVERLAP_FRACTION if is_local else MIN_REMOTE_OVERLAP_FRACTION
    return shared_count > min_fraction * max(len(previous_keys), len(clips))


def _join_words(words: Sequence[str]) -> str:
    """Join `words` with dashes, which also replace any character that a name cannot have."""
    return re.sub(r"[^\w.=]+", "-", "-".join(words)).strip("-.=")
