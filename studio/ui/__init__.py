"""The window. Nothing outside this package touches Qt."""

import os

os.environ["PYQTGRAPH_QT_LIB"] = "PySide6"  # It would take PyQt6 first if that were installed too.
