"""The connection to Prefect, and the embedded server that keeps the history of runs."""
