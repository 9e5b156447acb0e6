"""The sharing schemes. Each takes a federation and yields every epoch's entries, the main global last."""
