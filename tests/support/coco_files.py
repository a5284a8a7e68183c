"""COCO files of one 100x50 image, for the tests of reading and checking labels."""

from PIL import Image

from muntin.data.reading.readers import read_labels
from support.files import write_json
from support.label_sets import REGISTRY

COCO_IMAGE = {"id": 1, "file_name": "a.png", "width": 100, "height": 50}
COCO_CAT = {"id": 1, "name": "cat", "keypoints": ["nose", "tail"]}
COCO_BOX = [10, 10, 20, 20]


def write_coco_file(directory, annotations, categories=(COCO_CAT,), images=(COCO_IMAGE,), file_name="labels.json"):
    """Write `a.png` and a COCO file. Each of `annotations` is of image 1 and category 1, unless it says otherwise."""
    Image.new("RGB", (100, 50)).save(directory / "a.png")
    annotations = [{"image_id": 1, "category_id": 1} | annotation for annotation in annotations]
    return write_json(directory / file_name, images=images, categories=categories, annotations=annotations)


def write_and_read_coco(directory, annotations, *arguments, **options):
    return read_labels(write_coco_file(directory, annotations, *arguments, **options), REGISTRY)
