"""Charts of `queries/weights`."""
