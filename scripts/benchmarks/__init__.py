"""One module a topic. Its `rows()` gives (work, what was measured, the target, whether it is met)."""
