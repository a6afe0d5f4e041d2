"""Dialogs. Each is shown with `open()` and answers through a signal, so none blocks the event loop."""
