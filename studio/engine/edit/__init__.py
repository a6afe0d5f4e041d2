"""Edits by hand: each takes a project and returns a new one."""
