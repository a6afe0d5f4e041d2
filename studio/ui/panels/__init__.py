"""The panels around the timeline and the graph."""
