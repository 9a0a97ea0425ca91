"""Analyse an archive of unlabelled audio: embedding, search, summaries, suggestions and review."""
