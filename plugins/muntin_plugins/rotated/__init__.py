"""Rotated boxes: a geometry, and the head, assigner and suppression that use it. This module imports no torch."""

from muntin_plugins.rotated.geometry import CORNERS, ROTATED_FIELDS, RotatedBox
from muntin_plugins.rotated.rectangles import build_corners, describe_rectangles

__all__ = ["CORNERS", "ROTATED_FIELDS", "RotatedBox", "build_corners", "describe_rectangles"]
