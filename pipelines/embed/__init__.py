"""Compact embeddings: fitting, encoding, search and retrieval metrics."""
