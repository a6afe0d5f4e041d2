"""The Gantt timeline: `chart` and `bars` are plain arrays, `painter` draws them, and `view` handles input."""
