"""The order in which tasks are launched."""
