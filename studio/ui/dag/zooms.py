"""The zooms from which on the graph shows more."""

OUTLINE_ZOOM = 0.3
"""Boxes have borders."""
TEXT_ZOOM = 0.5
SHAPE_ZOOM = 1.6
"""Edges tell their shapes."""
