"""Erasure of everything that was derived from a recording."""
