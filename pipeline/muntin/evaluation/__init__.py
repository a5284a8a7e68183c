"""Scoring detections against labels, and selecting images to label. Nothing here imports torch."""
