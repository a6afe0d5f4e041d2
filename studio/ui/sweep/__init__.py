"""Sweeps in the window, and their plot as an image."""
