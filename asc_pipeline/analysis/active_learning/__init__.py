"""Select the segments that are most useful to label."""
