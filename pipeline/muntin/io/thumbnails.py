"""Shrinking an image for display."""

from PIL import Image


def shrink_image(image: Image.Image, max_side: int) -> Image.Image:
    """Return `image` with no side over `max_side`. Unlike with `Image.thumbnail`, a thin image keeps one pixel."""
    scale = min(1, max_side / max(image.size))
    width, height = (max(1, round(scale * side)) for side in image.size)
    return image.resize((width, height), reducing_gap=2)
