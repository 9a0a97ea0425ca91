"""Runs, recorded as NAME@N, and the aliases that point at them."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from pydantic import RootModel

from asc_pipeline.errors import CorruptDataError, InputError, NewerFormatError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.records import LostRunRecord, PromotionRecord, RunRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import encode_record, read_record, read_record_if_valid
from asc_pipeline.storage.filesystem import objects, urls

NAME_PATTERN = r"\w[\w.=+-]*"
MAX_NAME_BYTES = 200  # File systems allow 255.

LABELLED_SCOPES = ("folds", "all")  # The scopes of runs that have scores

StoredRunRecord = RootModel[RunRecord | LostRunRecord]
RunPredicate = Callable[[RunRecord], object]


def check_name(name: str) -> str:
    """Return `name` if it is valid for a run or an alias, and otherwise raise `InputError`."""
    is_too_long = len(name.encode()) > MAX_NAME_BYTES
    if not re.fullmatch(NAME_PATTERN, name) or is_too_long or name.endswith("."):
        raise InputError(
            f"{name!r} cannot be a name. Use letters, digits and . _ - = +, starting with a "
            f"letter or digit, in at most {MAX_NAME_BYTES} bytes."
        )
    return name


def get_backup_path(run: RunRecord) -> str | None:
    """Return the store path of the backup of `run`'s record, or None if it has no result files."""
    blob = next(iter(run.files.values()), None)
    return f"{urls.get_parent(blob.path)}/{layout.RUN_BACKUP_FILENAME}" if blob else None


class RunRepository:
    """A store's runs and aliases. An unreadable record is never skipped silently."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._runs_url = f"{root}/{layout.RUNS_DIRECTORY}"
        self._aliases_url = f"{root}/{layout.ALIASES_DIRECTORY}"

    def get_record_url(self, name: str, run_number: int) -> str:
        """Return the URL of the record of `name@run_number`."""
        return f"{self._runs_url}/{name}/{run_number}.json"

    def iterate_recent(self, name: str, *, skip_corrupt: bool = False) -> Iterator[RunRecord]:
        """Yield the runs of `name`, newest first. By default, stop at a corrupt or lost record."""
        for run_number in _list_record_numbers(f"{self._runs_url}/{name}"):
            record = read_record_if_valid(self.get_record_url(name, run_number), StoredRunRecord)
            if record and isinstance(record.root, RunRecord):
                yield record.root
            elif not skip_corrupt:
                return

    def list_runs(self, on_unreadable: Callable[[str], None] | None = None) -> list[RunRecord]:
        """Return every run, oldest first.

        Args:
            unreadable: Receives the error message for each record that cannot be read. Without
                it, `CorruptDataError` or `NewerFormatError` is raised.
        """

        def read_or_report(url: str) -> RunRecord | LostRunRecord | None:
            try:
                return _read_run(url)
            except (CorruptDataError, NewerFormatError) as error:
                if not on_unreadable:
                    raise
                on_unreadable(str(error))
                return None

        files = objects.find_files(self._runs_url)
        record_urls = [file.url for file in files if _parse_record_number(file.url)]
        records = objects.map_concurrently(read_or_report, record_urls, storage_url=self.root)
        runs = [record for record in records if isinstance(record, RunRecord)]
        return sorted(runs, key=lambda run: (run.created, run.number))

    def get_last_number(self, name: str) -> int:
        """Return the number of the newest run of `name`, or 0 if there is none."""
        return max(_list_record_numbers(f"{self._runs_url}/{name}"), default=0)

    def add_run(self, run: RunRecord) -> bool:
        """Record `run`. If its number is already taken, remove its files and return False."""
        envelope = encode_record(run)
        if not objects.create_if_absent(self.get_record_url(run.name, run.number), envelope):
            for blob in run.files.values():
                objects.remove_file(f"{self.root}/{blob.path}")
            return False
        objects.write_bytes(f"{self.root}/{get_backup_path(run)}", envelope)
        return True

    def resolve_run(self, reference: str, requirement: str, predicate: RunPredicate) -> RunRecord:
        """Return the run that `reference` denotes.

        Args:
            reference: `NAME@N`, an alias, or a name, which denotes its newest matching run.
            requirement: What `predicate` tests for, as a noun phrase for the error message.
            predicate: Returns a true value for a run that the caller can use.
        """
        name, separator, number_text = reference.partition("@")
        run_numbers = []
        if re.fullmatch(NAME_PATTERN, name) and not separator:
            if promotion := self.get_current_promotion(name):
                promoted_run = self.resolve_promoted_run(name, promotion)
                return self.resolve_run(promoted_run.reference, requirement, predicate)
            run_numbers = _list_record_numbers(f"{self._runs_url}/{name}")
        elif re.fullmatch(NAME_PATTERN, name) and number_text.isdecimal():
            run_numbers = [int(number_text)]
        run_exists = False
        for run_number in run_numbers:
            record = _read_run(self.get_record_url(name, run_number))
            if isinstance(record, LostRunRecord):
                raise _build_lost_error(f"The run {reference} was lost to data corruption")
            if record and predicate(record):
                return record
            run_exists = run_exists or record is not None
        if run_exists:
            raise InputError(
                f"The run {reference} has no {requirement}. `asc runs` shows what each has."
            )
        known_names = format_names(objects.list_names(self._runs_url)) or "none"
        raise InputError(f"There is no run {reference!r} in {self.root}. Its runs: {known_names}.")

    def resolve_with_model(self, reference: str) -> RunRecord:
        """Resolve `reference` among the runs that fitted a final model."""
        return self._resolve_with_file(
            reference, layout.MODEL_FILE, "final model", lambda run: run.scope == "all"
        )

    def resolve_with_scores(self, reference: str) -> RunRecord:
        """Resolve `reference` among the runs that have out-of-fold predictions."""
        return self._resolve_with_file(
            reference, layout.PREDICTIONS_FILE, "scores", lambda run: run.result.scores
        )

    def resolve_with_report(self, reference: str) -> RunRecord:
        """Resolve `reference` among the runs that wrote a report."""
        return self._resolve_with_file(
            reference, layout.REPORT_FILE, "report", lambda run: run.scope in LABELLED_SCOPES
        )

    def _resolve_with_file(
        self, reference: str, file_key: str, requirement: str, predicate: RunPredicate
    ) -> RunRecord:
        """Resolve `reference`, and raise if a repair has removed the run's file `file_key`."""
        run = self.resolve_run(reference, requirement, predicate)
        if file_key not in run.files and file_key != layout.MODEL_FILE and not run.tables:
            raise InputError(
                f"{run.reference} was imported from {run.data}, so it has no {requirement}."
            )
        if file_key not in run.files:
            raise _build_lost_error(f"{run.reference} lost its {requirement} to data corruption")
        return run

    def list_aliases(self) -> list[str]:
        """Return the names of all aliases."""
        names = objects.list_names(self._aliases_url)
        return [name for name in names if re.fullmatch(NAME_PATTERN, name)]

    def get_last_promotion_number(self, alias: str) -> int:
        """Return the number of the newest promotion, or 0 if `alias` does not exist."""
        return max(_list_record_numbers(f"{self._aliases_url}/{alias}"), default=0)

    def list_promotions(self, alias: str, max_count: int) -> list[PromotionRecord]:
        """Return up to `max_count` promotions of `alias`, newest first."""
        alias_url = f"{self._aliases_url}/{alias}"
        promotions = (
            read_record(f"{alias_url}/{promotion_number}.json", PromotionRecord)
            for promotion_number in _list_record_numbers(alias_url)[:max_count]
        )
        return list(filter(None, promotions))

    def get_current_promotion(self, alias: str) -> PromotionRecord | None:
        """Return the newest promotion, or None if `alias` does not exist."""
        return next(iter(self.list_promotions(alias, 1)), None)

    def resolve_promoted_run(self, alias: str, promotion: PromotionRecord) -> RunRecord:
        """Return the run of `promotion`. Raise `InputError` if it or its model is gone."""
        if not promotion.run:
            raise InputError(f"The alias {alias} was corrupted. Promote a run to it again.")
        name, _, number_text = promotion.run.partition("@")
        run = _read_run(self.get_record_url(name, int(number_text)))
        if isinstance(run, RunRecord):
            model_blob = run.files.get(layout.MODEL_FILE)
            if model_blob and promotion.model in (model_blob.digest, *run.former_model_digests):
                return run
        raise InputError(
            f"The alias {alias} points at {promotion.run}, which is lost. Try `asc verify "
            "--repair`, or promote a run to it again."
        )

    def add_promotion(
        self, run: RunRecord, alias: str, promotion_number: int, best: Sequence[str] = ()
    ) -> bool:
        """Point `alias` at `run`. Return False if `promotion_number` is already taken."""
        record = PromotionRecord(
            run=run.reference,
            model=run.files[layout.MODEL_FILE].digest,
            created=datetime.now(UTC),
            best=list(best),
        )
        url = f"{self._aliases_url}/{alias}/{promotion_number}.json"
        return objects.create_if_absent(url, encode_record(record))


def _read_run(url: str) -> RunRecord | LostRunRecord | None:
    record = read_record(url, StoredRunRecord)
    return record.root if record else None


def _list_record_numbers(directory_url: str) -> list[int]:
    """Return N for each `N.json` in `directory_url`, in descending order."""
    record_numbers = (_parse_record_number(file.url) for file in objects.find_files(directory_url))
    return sorted(filter(None, record_numbers), reverse=True)


def _parse_record_number(url: str) -> int | None:
    match = re.search(r"/(\d+)\.json$", url)
    return int(match[1]) if match else None


def _build_lost_error(problem: str) -> InputError:
    return InputError(f"{problem}. Run it again, or name an older run as NAME@N.")
