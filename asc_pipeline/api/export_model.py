"""The documented function `export`."""

from asc_pipeline.errors import InputError
from asc_pipeline.inference.model import Model, ModelLike, resolve_model_directory
from asc_pipeline.inference.model_export import (
    ONNX_FILENAME,
    README_FILENAME,
    write_model_directory,
)
from asc_pipeline.inference.onnx_export.readme import render_readme
from asc_pipeline.storage.filesystem import objects, outputs, urls
from asc_pipeline.storage.model_directory import read_model_card
from asc_pipeline.storage.store import Store


def export(
    model: ModelLike,
    folder: urls.PathOrUrl,
    *,
    onnx: bool = False,
    store: urls.PathOrUrl | Store | None = None,
    trust_code: bool = False,
) -> str:
    """Write a model to a directory that needs no store and no network. Return its run's name.

    Args:
        model: A name, an alias, an exported directory or a `Model`.
        folder: The output directory, as a path or URL: new, empty or an earlier export.
        onnx: Also write `model.onnx`, which needs only ONNX Runtime. An existing one is always
            updated.
        store: The store in which a name is resolved.
        trust_code: Allow a custom network's code to run, so that it can be converted to ONNX.

    Raises:
        InputError: If the export would replace a file that the user wrote or edited.
    """
    # Copying a model runs none of its code, so it is loaded only for ONNX.
    model_directory = resolve_model_directory(model, store)
    output_url = urls.normalize_url(folder)
    card = read_model_card(model_directory)
    onnx = onnx or bool(objects.stat_file(f"{output_url}/{ONNX_FILENAME}"))
    contents_by_url = {f"{output_url}/{README_FILENAME}": render_readme(card, onnx=onnx).encode()}
    if onnx:
        from asc_pipeline.inference.onnx_export.model_graph import export_model_graph

        if not isinstance(model, Model):
            model = Model(model_directory, trust_code=trust_code)
        contents_by_url[f"{output_url}/{ONNX_FILENAME}"] = export_model_graph(model)
    for file_url in contents_by_url:
        try:
            outputs.check_output_file(file_url)
        except InputError:
            raise InputError(
                f"{urls.redact_url(file_url)} has been edited, or is not an export's. Move it, or "
                "choose another directory."
            ) from None
    write_model_directory(model_directory, output_url)
    for file_url, file_contents in contents_by_url.items():
        outputs.write_output_file(file_url, file_contents)
    return card.run
