"""Every command is a record, and each menu a module."""
