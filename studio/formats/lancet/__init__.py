"""The files of the Lancet scheduler: its dump of the dataflow graph, and its binary profile."""
