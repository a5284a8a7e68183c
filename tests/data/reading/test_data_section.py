"""Joining the labels of `data.val` to those of `data.train`."""

import pytest
from PIL import Image

from muntin.config.pipeline import DataSection
from muntin.data.errors import InvalidValidationSetError, UntrainableLabelsError
from muntin.data.reading.data_section import read_data_section
from muntin.data.splitting.train_val import split_dataset
from support.coco_files import COCO_BOX, COCO_CAT, COCO_IMAGE, write_coco_file
from support.label_sets import REGISTRY, make_noise_image
from support.yolo_sets import split_round, write_yolo_set


def test_val_is_joined_by_class_and_point_names(tmp_path):
    train_annotations = [{"bbox": COCO_BOX, "keypoints": [1, 1, 2, 2, 2, 2]}, {"category_id": 2, "bbox": COCO_BOX}]
    train_path = write_coco_file(tmp_path, train_annotations, [COCO_CAT, {"id": 2, "name": "dog"}])
    val_categories = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat", "keypoints": ["tail", "nose"]}]
    val_annotations = [{"category_id": 2, "bbox": COCO_BOX, "keypoints": [2, 2, 2, 1, 1, 2]}, {"bbox": COCO_BOX}]
    Image.new("RGB", (100, 50), "red").save(tmp_path / "b.png")
    val_images = [COCO_IMAGE | {"file_name": "b.png"}]
    val_path = write_coco_file(tmp_path, val_annotations, val_categories, val_images, "val.json")

    section = DataSection(train=train_path, val=val_path)
    training, validation = split_dataset(read_data_section(section, REGISTRY), section, 0)
    (train_image,) = training.images
    (val_image,) = validation.images
    assert (train_image.path.name, val_image.path.name) == ("a.png", "b.png")
    assert train_image.objects.labels.tolist() == val_image.objects.labels.tolist() == [0, 1]
    assert train_image.objects.fields["landmarks"].tolist() == val_image.objects.fields["landmarks"].tolist()


def test_val_ignores_classes_that_it_does_not_declare(tmp_path):
    train_path = write_yolo_set(tmp_path / "first", {"0.png": make_noise_image(0), "1.png": make_noise_image(1)})
    (train_path / "1.txt").write_text("1 0.5 0.5 0.4 0.6\n")
    val_path = write_yolo_set(tmp_path / "second", {"2.png": make_noise_image(2)})
    data = read_data_section(DataSection(train=train_path, val=val_path), REGISTRY)
    (image,) = split_round(data).validation.images
    assert image.objects.labels.tolist() == [0, 1]
    assert image.objects.is_class_only.tolist() == [False, True]


def test_val_rejects_test_split(tmp_path):
    write_yolo_set(tmp_path, {"train/0.png": make_noise_image(0), "test/1.png": make_noise_image(1)})
    with pytest.raises(InvalidValidationSetError, match="--val") as raised:
        read_data_section(DataSection(train=tmp_path, val=tmp_path / "test"), REGISTRY)
    assert raised.value.path == tmp_path / "test"


def test_val_rejects_whole_training_set(tmp_path):
    write_yolo_set(tmp_path, {"0.png": make_noise_image(0), "1.png": make_noise_image(1)})
    with pytest.raises(UntrainableLabelsError) as raised:
        read_data_section(DataSection(train=tmp_path, val=tmp_path), REGISTRY)
    assert raised.value.path == tmp_path
