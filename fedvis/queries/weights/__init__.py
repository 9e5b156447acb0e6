"""What the weights did: updates, landscapes, and averages without a party."""
