"""Stages that select the detections among the predictions."""
