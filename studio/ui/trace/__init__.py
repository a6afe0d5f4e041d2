"""The Trace tab, and what the window says about a trace."""
