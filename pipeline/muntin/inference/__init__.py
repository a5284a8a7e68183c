"""Inference with an exported model: on images, videos, streams and Ray clusters. Nothing here imports torch."""
