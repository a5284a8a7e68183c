import pytest

from support.blobs import draw_blob_image
from support.label_sets import POINT_DATASETS, write_files


@pytest.fixture
def image_file(tmp_path):
    """A 128x96 image of two blobs, as a frame of a DeepLabCut project."""
    image = draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)])
    name = "labeled-data/video 1/img0.png"
    return write_files(tmp_path, {name: image}) / name


@pytest.fixture
def point_labels(tmp_path):
    """The directory of a data set of one cat, whose points are a nose, an unlabelled ear and a tail."""
    return write_files(tmp_path / "set", POINT_DATASETS["yolo"])
