"""Typed settings and records. Nothing here imports a heavy library."""
