"""The release's number, which packaging reads too."""

__version__ = "1.0.0"
