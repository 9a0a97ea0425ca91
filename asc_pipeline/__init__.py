"""Train and cross-validate acoustic scene classifiers, and apply them to archives of audio."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from asc_pipeline.errors import AscError, InputError, RefusedError

if TYPE_CHECKING:
    from asc_pipeline.api.archive import embed, search, summary
    from asc_pipeline.api.batch_prediction import predict_batch
    from asc_pipeline.api.endpoint import create_app
    from asc_pipeline.api.erasure import purge_audio
    from asc_pipeline.api.export_model import export
    from asc_pipeline.api.health import check_health
    from asc_pipeline.api.labelling import precision, review, suggest
    from asc_pipeline.api.lineage import get_lineage
    from asc_pipeline.api.scheduling import ui
    from asc_pipeline.api.training import features, plan, run
    from asc_pipeline.inference.evaluation import evaluate
    from asc_pipeline.inference.model import Model, load_model
    from asc_pipeline.inference.predictor import Predictor
    from asc_pipeline.inference.promotion import promote
    from asc_pipeline.storage.store import Store

# PyTorch's idle threads spin for milliseconds by default. When another program uses the same
# cores, as in a job array, that slows training tenfold; a short spin costs nothing when alone.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # The same for NumPy's, in 2**n cycles
# Prefect reads these when it is imported, and sends telemetry without them.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
# ONNX Runtime reads this when it initializes. Without it, it writes a device ID and uploads events.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"

__all__ = [
    "AscError",
    "InputError",
    "Model",
    "Predictor",
    "RefusedError",
    "Store",
    "check_health",
    "create_app",
    "embed",
    "evaluate",
    "export",
    "features",
    "get_lineage",
    "load_model",
    "plan",
    "precision",
    "predict_batch",
    "promote",
    "purge_audio",
    "review",
    "run",
    "search",
    "suggest",
    "summary",
    "ui",
]
_MODULE_BY_NAME = {
    "Store": "storage.store",
    "Predictor": "inference.predictor",
    "evaluate": "inference.evaluation",
    "promote": "inference.promotion",
    "predict_batch": "api.batch_prediction",
    "export": "api.export_model",
    "create_app": "api.endpoint",
    "check_health": "api.health",
    "get_lineage": "api.lineage",
    "purge_audio": "api.erasure",
    "ui": "api.scheduling",
    **dict.fromkeys(("embed", "search", "summary"), "api.archive"),
    **dict.fromkeys(("precision", "review", "suggest"), "api.labelling"),
    **dict.fromkeys(("Model", "load_model"), "inference.model"),
    **dict.fromkeys(("features", "plan", "run"), "api.training"),
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing a subpackage stays fast."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
