"""The decoding benchmark. `__main__.py` has its steps in order."""
