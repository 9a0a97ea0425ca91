"""Give a run's report a path that a browser can open."""

from asc_pipeline.schemas.settings import load_settings
from asc_pipeline.storage.checksummed_io import read_blob
from asc_pipeline.storage.filesystem import objects, outputs, urls
from asc_pipeline.storage.store import Store


def fetch_report(
    reference: str, *, store: str | None = None, out: str | None = None, overwrite: bool = False
) -> str:
    """Verify a run's report, and return its path.

    Args:
        reference: NAME, NAME@N or an alias.
        out: A file to copy the report to. By default, a remote report is copied to the cache.
        overwrite: Replace `out` even if it is not an earlier output.
    """
    opened_store = Store(store).require_existing()
    blob = opened_store.runs.resolve_with_report(reference).files["report"]
    report_html = read_blob(opened_store.url, blob)
    if out:
        return outputs.write_output_file(out, report_html, overwrite=overwrite)
    if urls.is_local(report_url := f"{opened_store.url}/{blob.path}"):
        return report_url
    cache_path = urls.normalize_url(load_settings().cache / f"objects/{blob.digest}.html")
    objects.write_bytes(cache_path, report_html)
    return cache_path
