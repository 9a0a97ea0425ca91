"""Prefect flows, to call, serve or deploy."""
