"""Job execution: one Dask graph, run on this machine's threads or on a cluster."""
