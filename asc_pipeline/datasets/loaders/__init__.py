"""Loaders that turn a directory, glob, table or annotation file into a `Dataset`."""
