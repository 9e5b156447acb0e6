"""What the user is looking at, as frozen values."""
