"""A directory of Parquet parts with the up-to-date predictions for a growing archive.

`update` scans the audio, `planning` decides what changes, and `plan_execution` writes it.
"""
