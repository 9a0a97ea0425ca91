"""A recipe applied to a data set: the graph of steps, its plan, and the run that records it."""
