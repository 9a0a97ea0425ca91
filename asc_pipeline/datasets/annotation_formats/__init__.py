"""Readers of annotation files. A format is one module here and one entry in `READERS`."""

from collections.abc import Callable, Mapping

from asc_pipeline.datasets.annotation_formats.base import AnnotationFile, Annotations
from asc_pipeline.datasets.annotation_formats.birdnet import read_birdnet
from asc_pipeline.datasets.annotation_formats.event_list import read_event_list
from asc_pipeline.datasets.annotation_formats.kaleidoscope import read_kaleidoscope
from asc_pipeline.datasets.annotation_formats.label_studio import read_label_studio
from asc_pipeline.datasets.annotation_formats.raven import read_raven
from asc_pipeline.datasets.annotation_formats.sonic_visualiser import read_sonic_visualiser
from asc_pipeline.datasets.tabular.sheets import TEXT_SUFFIXES
from asc_pipeline.errors import InputError
from asc_pipeline.storage.filesystem import urls

SUFFIXES = (*TEXT_SUFFIXES, ".ann", ".lab")
# A reader returns None for another format, and raises ValueError for an invalid file of its own.
# The first match wins, so formats without a header come last.
READERS: tuple[Callable[[AnnotationFile], Annotations | None], ...] = (
    read_raven,
    read_birdnet,
    read_kaleidoscope,
    read_label_studio,
    read_sonic_visualiser,
    read_event_list,
)


def read_annotations(
    url: str, column_choices: Mapping[str, str], *, is_unpaired: bool = False
) -> Annotations | None:
    """Return the annotations in the file at `url`, or None if no reader knows its format.

    `column_choices` may name the label column. `is_unpaired` means that the file is named after
    no recording, so numbers in it that are not valid events are no error.
    """
    file = AnnotationFile(url, column_choices, is_unpaired)
    try:
        return next(filter(None, (read(file) for read in READERS)), None)
    except ValueError as error:
        raise InputError(f"In {urls.redact_url(url)}, {error}.") from None
