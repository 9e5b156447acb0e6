"""One open run: its view state with undo, and the background work that keeps its panels drawn. No toolkit."""
