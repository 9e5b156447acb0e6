"""Ways to turn other people's files into a run. `sources` is the door; the rest loads only when needed."""
