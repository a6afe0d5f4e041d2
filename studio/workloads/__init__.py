"""Graphs that come from no file."""
