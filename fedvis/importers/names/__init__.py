"""What the names of files, arrays and columns say. Every stage asks here."""
