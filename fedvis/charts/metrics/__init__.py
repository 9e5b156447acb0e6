"""Charts of `queries/metrics`."""
