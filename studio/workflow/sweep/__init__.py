"""Sweeps: one project simulated at every combination of some values."""
