"""Groups of instances that the parties score alike, and what is in them."""
