"""A training plan never validates on an image that the model trains or trained on."""

import shutil

import pytest

from muntin.data.reading.readers import read_labels
from muntin.training.components import build_components, load_starting_weights
from support.blobs import get_plan_indices, read_split_indices, write_blobs
from support.files import write_coco_subset
from support.label_sets import REGISTRY
from support.pipelines import SMALL_PIPELINE


def test_fine_tuning_keeps_earlier_split_through_every_round(trained, train, plan, tmp_path):
    labels_path = write_blobs(tmp_path, 70)  # The first 48 images are those of `trained`.
    second_labels = write_coco_subset(labels_path, tmp_path / "second.json", range(60))
    second_run = train(second_labels, from_run=trained.directory, pipeline=None, steps=1, seed=3)
    first_train, first_val = read_split_indices(trained)
    second_train, second_val = read_split_indices(second_run)
    assert first_train <= second_train
    assert first_val < second_val
    assert len(second_val) == 12

    third_labels = write_coco_subset(labels_path, tmp_path / "third.json", range(60, 70))
    third_plan = plan(third_labels, from_run=second_run.directory, pipeline=None, steps=1)
    third_train, _ = get_plan_indices(third_plan)
    trained_images, _ = third_plan.history.partition_trained(read_labels(labels_path, REGISTRY))
    assert {int(image.path.stem) for image in trained_images.images} == second_train | third_train


def test_val_excludes_training_images_of_earlier_run(trained, plan, blobs, tmp_path, capsys):
    earlier_train, earlier_val = read_split_indices(trained)
    new_labels = write_blobs(tmp_path, 12, seed=1)
    _, val_indices = get_plan_indices(plan(new_labels, val=blobs, from_run=trained.directory, pipeline=None, steps=1))
    assert val_indices == earlier_val
    assert f"{len(earlier_train)} validation images are left out" in capsys.readouterr().err


@pytest.mark.parametrize("is_copied", [False, True])
def test_images_in_val_are_removed_from_training(plan, blobs, tmp_path, capsys, is_copied):
    source = shutil.copytree(blobs.parent, tmp_path / "copies") / blobs.name if is_copied else blobs
    val_path = write_coco_subset(source, tmp_path / "val.json", range(10))
    assert get_plan_indices(plan(val=val_path, steps=1)) == [set(range(10, 48)), set(range(10))]
    stderr = capsys.readouterr().err
    assert "leave training" in stderr
    assert ("duplicate of" in stderr) == is_copied


@pytest.mark.parametrize("head_count", [1, 2])
def test_points_that_no_head_learns_are_reported(plan, capsys, head_count):
    heads = SMALL_PIPELINE["model"]["heads"][:head_count]
    load_starting_weights(build_components(plan(steps=1, set={"model.heads": heads})))
    assert ("points, which no head" in capsys.readouterr().err) == (head_count == 1)
