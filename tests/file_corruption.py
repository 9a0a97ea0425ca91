"""Functions that corrupt a stored file in place."""

import os


def flip_bit(path):
    """Invert one bit in the middle of the file."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


def truncate_file(path):
    """Remove the second half of the file."""
    os.truncate(path, path.stat().st_size // 2)
