"""Explain what a run would compute."""
