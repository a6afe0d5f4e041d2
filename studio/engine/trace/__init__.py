"""Recorded runs: showing them, changing them, and explaining them."""
