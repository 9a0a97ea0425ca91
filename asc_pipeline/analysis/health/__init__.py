"""The state of each site of a batch directory, from its stored rows and features."""
