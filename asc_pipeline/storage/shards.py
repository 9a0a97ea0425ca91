"""The data file of a shard: a float16 Zarr array in one Zarr shard, with a chunk for each patch.

Each chunk is its raw bytes and their CRC-32C, so its offset follows from its index.
That lets training read single patches with no index and no codec machinery, many times faster
than through zarr. A test checks that the bytes equal zarr's.
"""

import math
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import CorruptDataError

DIMENSIONS = {2: ("patch", "feature"), 4: ("patch", "channel", "frequency", "time")}


class Shard(NamedTuple):
    """The URL of a Zarr group, and the shape of its array `values`: (patch, ...)."""

    url: str
    shape: tuple[int, ...]

    @property
    def data_url(self) -> str:
        """Return the URL of the file that holds all chunks."""
        return f"{self.url}/values/c" + ".0" * len(self.shape)

    @property
    def chunk_bytes(self) -> int:
        """Return the size of one patch in float16, with its checksum."""
        return 2 * math.prod(self.shape[1:]) + 4

    @property
    def shard_bytes(self) -> int:
        """Return the size of the data file: the chunks, their index and its checksum."""
        return self.shape[0] * (self.chunk_bytes + 16) + 4

    def build_index(self) -> bytes:
        """Return the data file's trailer: each chunk's offset and length, and a checksum."""
        index = np.full((self.shape[0], 2), self.chunk_bytes, "<u8")
        index[:, 0] *= np.arange(self.shape[0], dtype="<u8")
        return index.tobytes() + _compute_checksum(index.tobytes())

    def decode_chunks(self, content: bytes, chunk_count: int) -> NDArray[np.float16]:
        """Verify `chunk_count` adjacent chunks, and return them as (patch, ...)."""
        if len(content) != chunk_count * self.chunk_bytes:
            raise CorruptDataError(self.data_url, "is missing or truncated")
        chunks = np.frombuffer(content, np.uint8).reshape(chunk_count, -1)
        values = chunks[:, :-4]
        if b"".join(map(_compute_checksum, values)) != chunks[:, -4:].tobytes():
            raise CorruptDataError(self.data_url, "fails its checksum")
        return values.view("<f2").reshape(chunk_count, *self.shape[1:])


def write_chunks(file: BinaryIO, values: NDArray[np.floating]) -> None:
    """Append the (patch, ...) `values` to `file` as checksummed float16 chunks."""
    patch_bytes = np.ascontiguousarray(values, "<f2").reshape(len(values), -1).view(np.uint8)
    chunks = np.empty((len(patch_bytes), patch_bytes.shape[1] + 4), np.uint8)
    chunks[:, :-4] = patch_bytes
    chunks[:, -4:] = np.frombuffer(b"".join(map(_compute_checksum, patch_bytes)), np.uint8).reshape(
        -1, 4
    )
    file.write(chunks.data)


def _compute_checksum(content: Any) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")
