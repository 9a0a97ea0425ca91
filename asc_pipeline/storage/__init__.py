"""The store: tables of per-patch arrays, artifacts and runs, under content-derived keys."""
