"""Feature extraction: audio to segments, patches and deep features, keyed by content.

Nothing here depends on labels. Training, prediction and evaluation all get their features here.
"""
