"""The tasks: each reads or makes its data, and splits it for one federation."""
