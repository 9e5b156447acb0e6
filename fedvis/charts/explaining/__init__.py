"""Charts of `queries/explaining`."""
