import json
from pathlib import Path

import pytest
from PIL import Image

from muntin.testing import laws
from muntin_tubes.head import Direction
from muntin_tubes.reader import GlueTubes


@pytest.fixture
def sample(tmp_path):
    """Write the published layout, with a whole tube and one whose tail is hidden."""
    for split in ("train", "test"):
        for directory_name in ("images", "annotations"):
            (tmp_path / split / directory_name).mkdir(parents=True)
        Image.new("RGB", (100, 80)).save(tmp_path / split / "images/a.b.jpg")
        points = [[[12, 30, 1], [48, 24, 1]], [[62, 52, 1], [0, 0, 0]]]
        content = {"bboxes": [[10, 20, 50, 35], [60, 50, 90, 70]], "keypoints": points}
        (tmp_path / split / "annotations/a.b.json").write_text(json.dumps(content))
    return tmp_path


@pytest.mark.parametrize("law", laws(Direction, fields={"direction": "vector"}))
def test_head_conforms(law):
    law()


def test_reader_conforms(sample):
    for law in laws(GlueTubes, data=sample):
        law()


def test_direction_points_from_tail_to_head(sample):
    images = GlueTubes().read(sample).images
    assert {image.split: image.path.relative_to(sample) for image in images} == {
        split: Path(split, "images/a.b.jpg") for split in ("train", "test")
    }
    assert images[0].objects.fields["direction"][0].tolist() == [-36, 6]
    assert images[0].objects.ignored.tolist() == [False, True]
