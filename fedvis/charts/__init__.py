"""A result in, a scene out. A chart is a pure function that draws on a `Canvas` of a known size."""
