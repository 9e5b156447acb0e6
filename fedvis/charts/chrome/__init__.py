"""What surrounds the charts in the window, drawn as scenes like them."""
