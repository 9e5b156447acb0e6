"""The run file, and the parts beside an unfinished one: guarded reading, and writing that loses nothing."""
