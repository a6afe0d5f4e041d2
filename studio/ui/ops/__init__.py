"""The table of ops. Its columns are arrays, so a row costs nothing until it is in sight."""
