"""Builders of WAV files with the chunks that field recorders write."""

import struct

import numpy as np


def build_chunk(chunk_id, body):
    return chunk_id + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def build_wav(samples, sample_rate=8000, header=b"", trailer=b""):
    """Return a 16-bit mono file, with the chunks `header` before its data and `trailer` after."""
    wav_format = build_chunk(
        b"fmt ", struct.pack("<HHIIHH", 1, 1, sample_rate, 2 * sample_rate, 2, 16)
    )
    data = build_chunk(b"data", np.asarray(samples, "<i2").tobytes())
    return build_chunk(b"RIFF", b"WAVE" + wav_format + header + data + trailer)


def build_triggered_wav(samples, sample_rate=8000):
    """Return a file with AudioMoth's 488-byte header, recorded at 05:59 UTC on 1 May 2024."""
    comment = b"Recorded at 05:59:00 01/05/2024 (UTC) by AudioMoth 01. Amplitude threshold was 512."
    info = build_chunk(b"ICMT", comment.ljust(384, b"\0")) + build_chunk(b"IART", bytes(32))
    return build_wav(samples, sample_rate, header=build_chunk(b"LIST", b"INFO" + info))


def build_gap_marker(block_count):
    """Return the 256 samples that stand for `block_count` blocks of 256 quiet samples."""
    bits = [1 if int(block_count) >> index & 1 else -1 for index in range(32)]
    return np.array(bits + [0] * 224, "<i2")
