"""Partition Studio. The command line and the file formats are its public interface; the modules are private."""

__version__ = "0.1.0"
