"""The steps around training: one module for each `mocamp` command, and the Python API."""
