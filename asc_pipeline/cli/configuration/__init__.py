"""`asc.toml`: its keys, which are derived from the commands, and how they become defaults."""
