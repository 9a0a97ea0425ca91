"""The site and start time of a recording, from its table row, its path and its file header."""
