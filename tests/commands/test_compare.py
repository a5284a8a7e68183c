"""`muntin compare`."""

import json

import pytest

import muntin
from muntin.evaluation.errors import NoSharedClassError, NoUnseenImageError
from support.blobs import BLOB_CLASSES, BLOB_POINTS, read_split_indices, write_blobs
from support.files import write_coco_subset
from support.model_files import copy_with_metadata


@pytest.fixture(scope="module")
def unseen_labels(tmp_path_factory):
    """15 images, of which 10 have objects: the fewest that give an interval."""
    return write_blobs(tmp_path_factory.mktemp("unseen"), 15, seed=3)


def test_compare_scores_only_shared_classes(trained, tmp_path, cli):
    labels_path = write_blobs(tmp_path, 24, seed=3)
    renamed = copy_with_metadata(trained.model, tmp_path / "b.onnx", classes=["disc", "other"])
    result = json.loads(cli("compare", trained.model, renamed, labels_path, "--json")[1])
    assert (result["AP_difference"], result["AP_difference_interval"], list(result["classes"])) == (0, [0, 0], ["disc"])
    assert result["A"]["AP"] == muntin.eval(trained.model, labels_path)["classes"]["disc"]["AP"]
    assert (result["outcome"], result["A"]["other_classes"], result["B"]["other_classes"]) == (
        "equal",
        ["鱼"],
        ["other"],
    )
    assert "in what both output" in result["verdict"]


def test_compare_rejects_models_without_shared_class(trained, unseen_labels, tmp_path):
    renamed = copy_with_metadata(trained.model, tmp_path / "b.onnx", classes=["cat", "dog"])
    with pytest.raises(NoSharedClassError, match="cat, dog"):
        muntin.compare(trained.model, renamed, unseen_labels)


def test_compare_excludes_training_images_of_either_model(trained, blobs, tmp_path):
    without_record = copy_with_metadata(trained.model, tmp_path / "b.onnx")
    training_indices, validation_indices = read_split_indices(trained)
    assert muntin.compare(without_record, trained.model, blobs)["images"] == len(validation_indices)
    training_labels = write_coco_subset(blobs, tmp_path / "training.json", training_indices)
    with pytest.raises(NoUnseenImageError):
        muntin.compare(trained.model, without_record, training_labels)


def test_compare_names_models_and_worse_one(trained, unseen_labels, tmp_path):
    swapped = copy_with_metadata(trained.model, tmp_path / "b.onnx", classes=BLOB_CLASSES[::-1])
    result = muntin.compare(trained.model, swapped, unseen_labels)
    assert result["AP_difference"] == pytest.approx(result["B"]["AP"] - result["A"]["AP"])
    assert result["AP_difference_interval"][1] < 0
    assert str(result).startswith("B is worse than A, on 15 images")
    assert f"A is run/model.onnx, and B is {tmp_path.name}/b.onnx." in str(result)
    assert (result["images_better"], result["images_worse"]) == (0, 10)
    assert (result["measures"]["recall"]["A"], result["measures"]["recall"]["B"]) == (1, 0)


def test_compare_joins_points_by_name(trained, unseen_labels, tmp_path):
    swapped = copy_with_metadata(trained.model, tmp_path / "b.onnx", points=BLOB_POINTS[::-1])
    result = muntin.compare(trained.model, swapped, unseen_labels)
    assert (result["AP_difference"], result["outcome"]) == (0, "worse")
    assert result["B"]["point_error_px"] > 10 * result["A"]["point_error_px"]
