"""Inputs for the `trained` model, and helpers for what it predicts."""

import json
from functools import cache

import numpy as np

import muntin
from support.blobs import draw_blob_image

TWO_BLOB_IMAGE = draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)])
ONE_BLOB_IMAGE = draw_blob_image([(0, 30, 40, 15)])
BLANK_IMAGE = draw_blob_image([])
# A disc in every page, and a square in the second.
STACK_PAGES = [
    draw_blob_image([(0, 30 + 6 * index, 40, 15), (1, 96, 50, 15)][: 1 + index % 2], seed=index) for index in range(3)
]


@cache
def load_shared_model(path):
    """Load the model at `path` once for each process. It logs each warning only once, so do not test those on it."""
    return muntin.load(path, threads=1)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_stack(path, pages=STACK_PAGES, **options):
    """Save the Pillow images `pages` as one file at `path`, with Pillow's `options`, and return `path`."""
    first_page, *other_pages = (page.copy() for page in pages)  # Saving leaves its options on an image.
    first_page.save(path, save_all=True, append_images=other_pages, **options)
    return path


def make_point_detections(*positions):
    """Return a detection for each (x, score) in `positions`: a 20-pixel box with one landmark at its centre."""
    rows = np.float32([[x - 10, 0, x + 10, 20, score, x, 10, 1] for x, score in positions]).reshape(-1, 8)
    labels = np.zeros(len(rows), int)
    return muntin.Detections(rows[:, :4], rows[:, 4], labels, ("a",), {"landmarks": rows[:, None, 5:]})
