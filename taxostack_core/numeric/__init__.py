"""Sparse scores, ragged rows, vectors and ONNX graphs."""
