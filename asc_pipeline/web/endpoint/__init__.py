"""The HTTP prediction endpoint of `asc api`."""
