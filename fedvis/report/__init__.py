"""What leaves fedvis as a file: figures, exports and the report."""
