"""The Gantt timeline: `chart` and `bars` are plain arrays, `painter` draws them, and `view` handles input."""

GESTURES = [
    ("W, S", "Zoom at the pointer while held"),
    ("A, D; Left, Right", "Pan"),
    ("Shift+drag, middle button", "Pan"),
    ("Up, Down", "Select the lane above or below"),
    ("Drag from empty space", "Select an area; its edges can be dragged"),
    ("Drag along the ruler", "Select an area across all lanes"),
    ("… holding Alt", "Do not snap to the edges of bars"),
    ("Double-click", "Zoom to a bar; fold a lane by its name; elsewhere, fit"),
    ("Drag a task along its row", "Change the launch order"),
    ("Enter, Shift+Enter", "In the search field, the next or previous match"),
    ("Del", "Remove the chosen mark"),
]
"""For the sheet of keys: what is in no menu."""
