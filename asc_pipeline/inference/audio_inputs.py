"""The forms in which audio is passed for prediction: paths, bytes, open files and arrays."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import TextIOBase
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Clip, Dataset
from asc_pipeline.storage.filesystem import objects, urls

Buffer = bytes | bytearray | memoryview | BinaryIO
Audio = urls.PathOrUrl | Buffer | NDArray[Any]
InputKind = Literal["path", "buffer", "array"]


def parse_audio_inputs(
    audio: Audio | Iterable[Audio], sample_rate: int | None
) -> tuple[InputKind, list[Any]]:
    """Return the kind of input that `audio` holds, and its items as a list.

    Raises:
        InputError: If `audio` mixes kinds, or `sample_rate` is missing for arrays or is given
            for files.
    """
    is_single_input = isinstance(audio, np.ndarray) or _get_input_kind(audio) != "array"
    inputs: list[Any] = [audio] if is_single_input else list(audio)  # type: ignore[arg-type]
    input_kinds = {_get_input_kind(item) for item in inputs}
    if len(input_kinds) > 1 or (input_kinds == {"array"} and not sample_rate):
        raise InputError(
            "Expected audio to hold only paths, only bytes and open files, or only arrays with "
            f"their sample_rate; got {' and '.join(sorted(input_kinds))} inputs, and "
            f"sample_rate={sample_rate}."
        )
    if sample_rate and input_kinds - {"array"}:
        raise InputError(
            f"sample_rate={sample_rate} applies only to arrays. Omit it for files, which store "
            "their own."
        )
    return next(iter(input_kinds), "array" if sample_rate else "path"), inputs


def _get_input_kind(audio: object) -> InputKind:
    if isinstance(audio, str | os.PathLike):
        return "path"
    if isinstance(audio, bytes | bytearray | memoryview) or hasattr(audio, "read"):
        return "buffer"
    return "array"


@contextmanager
def save_buffers_temporarily(buffers: Sequence[Buffer]) -> Iterator[Dataset]:
    """Yield a clip for each buffer, in a temporary file that is deleted when the block ends.

    An open file is read from its current position.

    Raises:
        InputError: If a file is open in text mode.
    """
    with tempfile.TemporaryDirectory(prefix="asc-") as directory:
        clips = []
        for index, buffer in enumerate(buffers):
            path = Path(directory, str(index))
            _write_buffer(buffer, path)
            file_info = objects.stat_file(urls.normalize_url(path))
            assert file_info is not None
            file_name = getattr(buffer, "name", None)
            clip_path = file_name if isinstance(file_name, str) else f"<bytes {index}>"
            clips.append(Clip(clip_path, file_info))
        yield Dataset("", clips)


def _write_buffer(buffer: Buffer, path: Path) -> None:
    if isinstance(buffer, TextIOBase):
        raise InputError("Expected an audio file in binary mode, got text mode. Open it with 'rb'.")
    if isinstance(buffer, bytes | bytearray | memoryview):
        path.write_bytes(buffer)
        return
    with path.open("wb") as temporary_file:
        shutil.copyfileobj(buffer, temporary_file)
