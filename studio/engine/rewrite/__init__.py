"""Rewrites that turn one workload into another, keeping track of where each op came from."""
