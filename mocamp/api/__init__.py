"""The Python API behind `mocamp.load`: batching, documents and results."""
