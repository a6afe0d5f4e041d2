"""The jobs that the window and the command line share, made of formats and engine together."""
