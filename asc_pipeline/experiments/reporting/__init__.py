"""The outputs of a run: its metrics, prediction table, HTML report and comparisons."""
