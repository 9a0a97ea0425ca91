"""Decode audio files and arrays."""
