"""Where the shipped presets and examples are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent

RESOURCES = _PACKAGE / "resources" if (_PACKAGE / "resources").is_dir() else _PACKAGE.parent / "resources"
"""Inside the package once installed, and beside it in a checkout."""
