"""Charts of `queries/clustering`."""
