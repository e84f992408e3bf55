"""Other projects' models, read into our blocks and written back."""
