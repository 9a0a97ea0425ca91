"""The names that are part of the store's format. Changing a value orphans existing stores.

The stored names of record fields are their aliases in `schemas/records.py`.
"""

from typing import Final

# Directories of the store's root
TABLES_DIRECTORY: Final = "tables"
ARTIFACTS_DIRECTORY: Final = "artifacts"
CHECKPOINTS_DIRECTORY: Final = "checkpoints"
METADATA_CACHE_DIRECTORY: Final = "memos"
RUNS_DIRECTORY: Final = "runs"
ALIASES_DIRECTORY: Final = "aliases"
RESULTS_DIRECTORY: Final = "results"
LEASES_DIRECTORY: Final = "leases"
BATCHES_DIRECTORY: Final = "batches"
PURGES_DIRECTORY: Final = "purges"
STORE_DIRECTORIES: Final = frozenset(
    {
        TABLES_DIRECTORY,
        ARTIFACTS_DIRECTORY,
        CHECKPOINTS_DIRECTORY,
        METADATA_CACHE_DIRECTORY,
        RUNS_DIRECTORY,
        ALIASES_DIRECTORY,
        RESULTS_DIRECTORY,
        LEASES_DIRECTORY,
        BATCHES_DIRECTORY,
        PURGES_DIRECTORY,
    }
)
PURGE_JOURNAL_PATH: Final = f"{PURGES_DIRECTORY}/pending.json"
BATCH_LEASES_DIRECTORY: Final = ".leases"  # In a batch directory; Parquet readers skip it.

# Directories of a table. A metadata cache has the last two.
SHARDS_DIRECTORY: Final = "packs"
RECORDS_DIRECTORY: Final = "records"
INDEX_DIRECTORY: Final = "index"

# Metadata caches, relative to the store's root
CONTENT_HASH_CACHE_PATH: Final = f"{METADATA_CACHE_DIRECTORY}/hashes"
AUDIO_METADATA_CACHE_PATH: Final = f"{METADATA_CACHE_DIRECTORY}/recordings"
DECODING_FAILURE_CACHE_PATH: Final = f"{METADATA_CACHE_DIRECTORY}/unreadable"
METADATA_CACHE_PATHS: Final = (
    CONTENT_HASH_CACHE_PATH,
    AUDIO_METADATA_CACHE_PATH,
    DECODING_FAILURE_CACHE_PATH,
)

# Keys of `RunRecord.files`
MANIFEST_FILE: Final = "manifest"
PREDICTIONS_FILE: Final = "predictions"
REPORT_FILE: Final = "report"
MODEL_FILE: Final = "model"
TRAINING_AUDIO_FILE: Final = "seen"
LABEL_ISSUES_FILE: Final = "doubts"

# Files of `results/ID/`, by their key in `RunRecord.files`
RESULT_FILENAMES: Final = {
    MANIFEST_FILE: "manifest.parquet",
    PREDICTIONS_FILE: "predictions.parquet",
    REPORT_FILE: "report.html",
    MODEL_FILE: "model.json",
    TRAINING_AUDIO_FILE: "seen.json",
    LABEL_ISSUES_FILE: "doubts.json",
}
RUN_BACKUP_FILENAME: Final = "run.json"

# Prefixes and suffixes of the keys of `RunRecord.tables`
PATCH_TABLE_PREFIX: Final = "patches"
EMBEDDING_TABLE_PREFIX: Final = "embed"
LABEL_EXPANSION_SUFFIX: Final = "-le"

# Names inside files
ARTIFACT_METADATA_KEY: Final = "facts"  # In a safetensors header
CHECKPOINT_PROGRESS_TENSOR: Final = "position"
SETTINGS_ATTRIBUTE: Final = "asc_pipeline"  # Of a shard's Zarr group
