"""One module a topic. Its `rows()` gives each `Row` of its table, or rows under `COLUMNS` of its own."""
