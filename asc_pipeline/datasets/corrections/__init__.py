"""Apply tables of reviewed labels to a data set."""
