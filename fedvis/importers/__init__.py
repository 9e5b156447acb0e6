"""Other people's files as a run. `sources` is the door, and `convert` lists the stages, a folder each."""
