"""The partition graph: `cards` lays it out, `painter` draws it, and `view` handles input."""
