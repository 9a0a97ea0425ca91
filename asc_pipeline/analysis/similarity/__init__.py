"""Search an archive by example."""
