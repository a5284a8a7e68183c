"""Exporting a detector to ONNX: tracing, preprocessing, quantisation and verification against PyTorch."""
