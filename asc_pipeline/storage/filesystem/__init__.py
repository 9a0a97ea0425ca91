"""Bytes by URL, on a local disk or through fsspec. Names are always literal, never patterns."""
