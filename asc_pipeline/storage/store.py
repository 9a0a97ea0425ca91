"""The store: the entry point to tables, artifacts and runs, for the pipeline and for users."""

import json
import re
from typing import TYPE_CHECKING

from asc_pipeline.errors import InputError, NewerFormatError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import FINAL_FOLD
from asc_pipeline.schemas.networks import ExportedNetworkConfig, get_step_count
from asc_pipeline.schemas.records import FORMAT_VERSION, RunRecord
from asc_pipeline.schemas.settings import load_settings
from asc_pipeline.storage import layout
from asc_pipeline.storage.artifacts import ArtifactRepository
from asc_pipeline.storage.checksummed_io import read_blob
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.filesystem.urls import STORE_MARKER
from asc_pipeline.storage.manifests import decode_parquet, read_manifest_with_folds
from asc_pipeline.storage.runs import RunRepository
from asc_pipeline.storage.tables import FeatureTable

if TYPE_CHECKING:
    import pandas
    import xarray

MARKER_TEXT = json.dumps({"store": "asc-pipeline", "format": FORMAT_VERSION}).encode()


class Store:
    """A directory or fsspec URL; by default `ASC_STORE`, or else `./asc-store`."""

    def __init__(self, url: urls.PathOrUrl | Store | None = None) -> None:
        self.url: str = (
            url.url if isinstance(url, Store) else urls.normalize_url(url or load_settings().store)
        )
        if urls.has_credentials(self.url):
            raise InputError("A store's URL cannot contain a password. Use the environment.")
        self._reset_state()
        self.exists = bool(self._read_format_version())

    def _reset_state(self) -> None:
        self.writable = False
        self.artifacts, self.runs = ArtifactRepository(self.url), RunRepository(self.url)
        self._tables: dict[str, FeatureTable] = {}

    def __getstate__(self) -> str:
        return self.url  # A worker receives only the URL, and uses its own credentials.

    def __setstate__(self, url: str) -> None:
        self.url, self.exists = url, True
        self._reset_state()

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    def _read_format_version(self) -> int:
        """Return the store's format version, or 0 if the store does not exist yet."""
        if urls.is_local(self.url) and objects.stat_file(self.url):
            raise InputError(f"{self.url} is a file. A store is a directory.")
        marker = objects.read_bytes(f"{self.url}/{STORE_MARKER}")
        remedy = f"If this release wrote the store, save {MARKER_TEXT.decode()} under that name."
        if marker is None:
            names = [name for name in objects.list_names(self.url) if not name.startswith(".")]
            if STORE_MARKER in names:  # Another run has just created it.
                return self._read_format_version()
            if set(names) - {"lost+found"}:
                required_names = {layout.METADATA_CACHE_DIRECTORY, layout.TABLES_DIRECTORY}
                if not required_names <= set(names) <= layout.STORE_DIRECTORIES:
                    remedy = "Choose an empty or new directory."
                raise InputError(
                    f"{self.url} is not a store: it holds {format_names(names)} but no "
                    f"{STORE_MARKER}. {remedy}"
                )
            return 0
        version_match = re.search(rb'"format":\s*(\d+)', marker)
        if not version_match or int(version_match[1]) < 1:
            raise InputError(f"{self.url}/{STORE_MARKER} is corrupt. {remedy}")
        if int(version_match[1]) > FORMAT_VERSION:
            raise NewerFormatError(
                f"{self.url} is in format {int(version_match[1])}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade asc-pipeline."
            )
        return int(version_match[1])

    def open_for_writing(self) -> None:
        """Create the store, or raise its format version so that older releases refuse it."""
        marker = f"{self.url}/{STORE_MARKER}"
        if not self._read_format_version():
            objects.create_if_absent(marker, MARKER_TEXT)
        if self._read_format_version() < FORMAT_VERSION:
            objects.write_bytes(marker, MARKER_TEXT, durable=True)
        self.exists = self.writable = True
        self.refresh()

    def require_existing(self) -> Store:
        """Return this store, or raise `InputError` if it has not been created."""
        self.exists = self.exists or bool(self._read_format_version())
        if not self.exists:
            raise InputError(
                f"There is no store at {self.url}. Name one with --store or ASC_STORE."
            )
        return self

    def refresh(self) -> None:
        """Discard cached listings, so that other processes' commits become visible."""
        self._tables = {}
        self.artifacts.refresh()

    def get_table(self, key: str) -> FeatureTable:
        """Return the table `key`, whose listing is cached until `refresh`."""
        return self._tables.get(key) or self._tables.setdefault(
            key, self._open_table(key, writable=self.writable)
        )

    def patches(self, name: str, spectrogram: str) -> xarray.DataArray:
        """Return a run's patches lazily, in dB or cepstral coefficients, unnormalised.

        The dimensions are (patch, channel, frequency, time), and each patch has a `path`, `label`,
        `group`, `split`, `fold` and `start`, in seconds from the start of its file.
        """
        return self._open_view(
            name, [f"{layout.PATCH_TABLE_PREFIX}/{spectrogram}"], f"{spectrogram!r} patches"
        )

    def embeddings(
        self, name: str, branch: str, *, fold: str | int | None = None, expanded: bool = True
    ) -> xarray.DataArray:
        """Return deep features, (patch, feature), of the final model's network or of a fold's.

        That is the label-expanded network, if there is one, unless `expanded` is False.
        """
        fold_name = FINAL_FOLD if fold is None else fold
        table_name = f"{layout.EMBEDDING_TABLE_PREFIX}/{fold_name}/{branch}"
        expanded_names = [table_name + layout.LABEL_EXPANSION_SUFFIX] if expanded else []
        model_description = "the final model" if fold is None else f"fold {fold}"
        requirement = f"deep features of {branch!r} for {model_description}"
        return self._open_view(name, [*expanded_names, table_name], requirement)

    def vectors(self, name: str) -> xarray.DataArray:
        """Return a lazy vector for each segment of an archive or a run: (segment, feature).

        Each network's deep features are averaged over the segment's patches, and all are joined.
        Each segment has the coordinates of `patches` and an `end`, and each feature a `branch`.
        """
        from asc_pipeline.storage.views import build_vector_array, read_step_count

        def get_final_tables(run: RunRecord) -> dict[str, str]:
            prefix = f"{layout.EMBEDDING_TABLE_PREFIX}/{FINAL_FOLD}/"
            return {
                table_name.removeprefix(prefix): key
                for table_name, key in run.tables.items()
                if table_name.startswith(prefix) and layout.MANIFEST_FILE in run.files
            }

        run = self.require_existing().runs.resolve_run(
            name, "deep features of a final model", get_final_tables
        )
        tables = {
            branch: self._open_table(key, writable=False)
            for branch, key in get_final_tables(run).items()
        }
        networks = [getattr(run.recipe.branches.get(branch), "network", None) for branch in tables]
        steps = [  # The recipe only refers to an exported network, so its table gives the steps.
            read_step_count(table)
            if isinstance(network, ExportedNetworkConfig)
            else get_step_count(network)
            for table, network in zip(tables.values(), networks, strict=True)
        ]
        manifest = read_manifest_with_folds(self.url, run)
        return build_vector_array(tables, manifest, steps=steps, root=run.recipe.pooling.root)

    def predictions(self, name: str) -> pandas.DataFrame:
        """Return the headline's out-of-fold predictions, with a `p(CLASS)` column per class."""
        run = self.require_existing().runs.resolve_with_scores(name)
        return decode_parquet(read_blob(self.url, run.files[layout.PREDICTIONS_FILE])).to_pandas()

    def _open_table(self, key: str, *, writable: bool) -> FeatureTable:
        return FeatureTable(f"{self.url}/{layout.TABLES_DIRECTORY}/{key}", writable=writable)

    def _open_view(self, name: str, table_names: list[str], requirement: str) -> xarray.DataArray:
        """Return the first of `table_names` that the run `name` has, as a lazy array."""
        from asc_pipeline.storage.views import build_patch_array

        def find_table_key(run: RunRecord) -> str:
            keys = [run.tables[table] for table in table_names if table in run.tables]
            return keys[0] if keys and layout.MANIFEST_FILE in run.files else ""

        run = self.require_existing().runs.resolve_run(name, requirement, find_table_key)
        table = self._open_table(find_table_key(run), writable=False)
        return build_patch_array(table, read_manifest_with_folds(self.url, run))
