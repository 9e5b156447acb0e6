"""How well the parties do: counts, and the metrics, curves and slices made from them."""
