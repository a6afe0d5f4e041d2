"""Reading and writing files: one module per format, and the table in `readers`."""
