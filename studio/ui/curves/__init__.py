"""Time against size for each collective."""
