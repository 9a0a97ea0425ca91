"""Readers of what earlier formats lack, with one module for each format.

`extraction/metadata_migration.py` is in a higher layer, because it must read audio headers.
"""
