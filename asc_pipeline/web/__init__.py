"""FastAPI routes, templates and static files."""
