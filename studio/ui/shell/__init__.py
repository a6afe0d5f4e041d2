"""What surrounds the views: docks, the welcome view, the palette, and what is remembered between runs."""
