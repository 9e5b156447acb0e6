"""Algorithms on arrays and callables. Nothing here knows a run or a file."""
