"""Render the report's spectrograms and curves. User text is only in the page, which escapes it."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.tables import ClipLocation

MAX_PATCH_COUNT = 10
DYNAMIC_RANGE_DB = 90


def render_spectrogram(location: ClipLocation, *, max_patch_count: int, is_cepstral: bool) -> str:
    """Return the first patches of a clip's first audio channel, concatenated, as a data URL."""
    # Each audio channel repeats the same offsets.
    patch_count = min(max_patch_count, len(set(location.segments[0].patches)))
    patches = FeatureReader([location]).read(np.arange(patch_count))[:, 0].astype(np.float32)
    image: NDArray[np.float32] = np.hstack(list(patches))
    if not is_cepstral:
        return encode_image(image, span=DYNAMIC_RANGE_DB)
    # Standardise each coefficient, or the first would take up the entire colour range.
    row_means, row_deviations = image.mean(axis=1, keepdims=True), image.std(axis=1, keepdims=True)
    return encode_image((image - row_means) / (row_deviations + 1e-3), span=np.inf)


def encode_image(image: NDArray[np.float32], *, span: float, quality: int = 75) -> str:
    """Encode an image of shape (frequency, time) as a JPEG data URL.

    Args:
        image: The values, with the lowest frequency first.
        span: The dynamic range. Values further below the maximum are clipped.
        quality: The JPEG quality.
    """
    from matplotlib import colormaps
    from PIL import Image

    min_value, max_value = np.percentile(image, [1, 99.9])
    min_value = max(min_value, max_value - span)
    scaled_image = (image[::-1] - min_value) / (max_value - min_value + 1e-6)
    rgba_pixels = colormaps["magma"](scaled_image, bytes=True)
    jpeg_buffer = io.BytesIO()
    Image.fromarray(rgba_pixels[..., :3]).save(jpeg_buffer, "JPEG", quality=quality)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg_buffer.getvalue()).decode()


def format_polyline(values: Sequence[float], *, epoch_count: int, max_value: float) -> str:
    """Return the SVG points of one value per epoch, in a 100 × 100 view box."""
    points = [
        (100 * epoch / epoch_count, 100 - 100 * min(1, value / max_value))
        for epoch, value in enumerate(values, start=1)
    ]
    # The last point is repeated so that a single epoch is still drawn.
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points + points[-1:])
