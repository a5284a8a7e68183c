"""Training on several label sets, of which one lacks a class."""

import json

import pytest
import torch

import muntin
from muntin.config.pipeline import DataSection
from muntin.data.reading.data_section import read_data_section
from muntin.data.reading.readers import read_labels
from muntin.model import BACKGROUND, IGNORED, Matches
from muntin.training.loader import collate_targets
from muntin.training.losses import mask_ignored_regions
from support.blobs import BLOB_CLASSES, write_blobs
from support.files import write_coco_subset, write_json
from support.label_sets import REGISTRY

DISC_IMAGE_COUNT = 12
OTHER_IMAGE_COUNT = 6


@pytest.fixture(scope="module")
def other_labels(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("other"), OTHER_IMAGE_COUNT, seed=3)


def write_disc_labels(blobs, directory, declares_squares=False):
    """Write a COCO file of the first images of `blobs`, with only their discs, and return its path."""
    labels = json.loads(write_coco_subset(blobs, directory / "discs.json", range(DISC_IMAGE_COUNT)).read_text())
    labels["annotations"] = [annotation for annotation in labels["annotations"] if annotation["category_id"] == 0]
    labels["categories"] = labels["categories"][: 2 if declares_squares else 1]
    return write_json(directory / "discs.json", **labels)


@pytest.mark.parametrize("declares_squares", [False, True])
def test_class_is_background_only_in_sets_that_declare_it(blobs, other_labels, tmp_path, declares_squares):
    yolo_labels = muntin.convert(other_labels, to="yolo", out=tmp_path / "yolo")
    section = DataSection(train=[write_disc_labels(blobs, tmp_path, declares_squares), yolo_labels])
    data = read_data_section(section, REGISTRY)
    assert (list(data.task.classes), len(data.images)) == (BLOB_CLASSES, DISC_IMAGE_COUNT + OTHER_IMAGE_COUNT)
    assert any("never declares 鱼" in note for note in data.notes) != declares_squares

    # In an empty image of each set, the first anchor predicts a disc and the second a square.
    anchors = torch.tensor([[0.0, 0, 8, 8]] * 2)
    scores = torch.eye(2).expand(2, 2, 2)
    targets = collate_targets([data.images[0].objects, data.images[DISC_IMAGE_COUNT].objects], data.task)
    matches = Matches(torch.full((2, 2), BACKGROUND), torch.zeros(2, 2))
    expected = [[BACKGROUND, BACKGROUND if declares_squares else IGNORED], [BACKGROUND, BACKGROUND]]
    assert mask_ignored_regions(matches, anchors, targets, scores).objects.tolist() == expected


def test_sets_with_shared_images_merge_their_objects(blobs, tmp_path):
    data = read_data_section(DataSection(train=[blobs, write_disc_labels(blobs, tmp_path)]), REGISTRY)
    for actual, expected in zip(data.images, read_labels(blobs, REGISTRY).images, strict=True):
        assert sorted(actual.objects.boxes.tolist()) == sorted(expected.objects.boxes.tolist())


def test_run_on_several_sets_resumes(interrupted, train, blobs, other_labels, tmp_path):
    run = interrupted(data=[write_disc_labels(blobs, tmp_path), other_labels])
    assert train(None, out=None, pipeline=None, resume=run.directory).read_checkpoint().state == {}
    paths_by_split = json.loads(run.split_path.read_text())
    assert sum(map(len, paths_by_split.values())) == DISC_IMAGE_COUNT + OTHER_IMAGE_COUNT
