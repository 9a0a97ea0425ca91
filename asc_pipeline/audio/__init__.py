"""Decoding, resampling and cutting into segments, in memory that does not grow with length."""
