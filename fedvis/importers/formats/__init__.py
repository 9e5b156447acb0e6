"""One module a file format, with a function `read(file)` that yields arrays and tables."""
