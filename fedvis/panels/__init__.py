"""Which query feeds which chart, and where it sits. The window and the files are drawn from these."""
