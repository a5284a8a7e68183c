import numpy as np
import pytest

import muntin
from muntin import MuntinError
from muntin.config.pipeline import DataSection
from muntin.data.reading.readers import read_labels
from muntin.data.splitting.train_val import split_dataset
from muntin_plugins.datasets.errors import AmbiguousLabelsError
from support.label_sets import (
    BOX_DATASETS,
    CAT_BOXES,
    EXPECTED_BOXES,
    EXPECTED_POINTS,
    GENERATED_IMAGE,
    POINT_DATASETS,
    REGISTRY,
    YOLO_ROWS,
    assert_contains,
    get_boxes_by_file_name,
    get_named_boxes,
    get_visible_points,
    make_noise_image,
    read_single_image_labels,
    write_and_read_labels,
    write_files,
)

BOX_ROW = "0 0.2 0.5 0.2 0.6"
TRIANGLE_ROW = "0 0.1 0.2 0.3 0.2 0.2 0.8"


def test_empty_and_missing_label_files_are_background_and_counted_separately(tmp_path):
    files = {"a.txt": YOLO_ROWS, "b.txt": ""} | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], GENERATED_IMAGE)
    report = muntin.check(write_files(tmp_path, files))
    assert (report["images"], report["empty_images"], report["images_without_label_file"]) == (3, 1, 1)
    assert report["objects"] == {"0": 1, "1": 1}
    assert_contains(report["notes"][1], "classes", "numbers")
    training, _ = split_dataset(read_labels(tmp_path, REGISTRY), DataSection(), 0)
    assert len(training.images) == 3


def test_oversized_box_is_clipped_and_empty_box_is_reported(tmp_path):
    dataset = read_single_image_labels(tmp_path, "a.txt", "0 0.5 0.5 1.001 1\n0 0.5 0.5 0 0.2\n")
    assert get_named_boxes(dataset) == [("0", [0, 0, 100, 50])]
    assert len(dataset.problems) == 1


@pytest.mark.parametrize(
    ("row", "expected_values"),
    [
        ("0 20 25 20 30", ["from 0 to 1"]),
        ("2 0.5 0.5 0.1 0.1", ["class 2", "the 2 "]),
        ("0 0.2 0.5 0.2 0.6 0.1 0.2 2 0.3 0.8 2", ["is a pose", "`kpt_shape`"]),
        ("0 0.2 0.5", ["3 numbers", "takes 5"]),
        ("cat 0.2 0.5 0.2 0.6", ["'cat'"]),
    ],
)
def test_invalid_row_excludes_its_image(tmp_path, row, expected_values):
    files = BOX_DATASETS["labelimg"] | {"b.jpg": GENERATED_IMAGE, "b.txt": YOLO_ROWS + row}
    dataset = write_and_read_labels(tmp_path, files)
    row_problem, image_problem = dataset.problems
    assert_contains(row_problem, "b.txt:3: ", *expected_values)
    assert "b.jpg: " in image_problem
    assert get_boxes_by_file_name(dataset) == {"a.JPG": EXPECTED_BOXES}


def test_nul_in_image_list_is_ignored(tmp_path):
    files = BOX_DATASETS["darknet"] | {"train.txt": "obj/\0a.jpg\n", "obj/b.jpg": GENERATED_IMAGE}
    assert get_named_boxes(write_and_read_labels(tmp_path, files)) == EXPECTED_BOXES


def test_class_names_in_yaml_stay_strings(tmp_path):
    files = {"data.yaml": "train: .\nnames: [no, 007]\n", "a.jpg": GENERATED_IMAGE, "a.txt": YOLO_ROWS}
    assert write_and_read_labels(tmp_path, files).task.classes == ("no", "007")


def test_each_directory_uses_its_own_class_list(tmp_path):
    write_files(tmp_path / "x", BOX_DATASETS["labelimg"])
    write_files(tmp_path / "y", BOX_DATASETS["labelimg"] | {"classes.txt": "dog\ncat\n"})
    dataset = read_labels(tmp_path, REGISTRY)
    assert [dataset.task.classes[image.objects.labels[0]] for image in dataset.images] == ["cat", "dog"]


def test_config_of_another_dataset_is_ignored(tmp_path):
    unrelated_config = {"farm.yaml": "path: ../farm\ntrain: images/train\nnames: [cow, pig]"}
    dataset = write_and_read_labels(tmp_path, BOX_DATASETS["labelimg"] | unrelated_config)
    assert get_named_boxes(dataset) == EXPECTED_BOXES


def test_two_configs_are_ambiguous(tmp_path):
    files = BOX_DATASETS["yolo roboflow"]
    with pytest.raises(AmbiguousLabelsError) as caught:
        write_and_read_labels(tmp_path, files | {"dataset.yaml": files["data.yaml"]})
    assert_contains(caught.value, tmp_path / "data.yaml", tmp_path / "dataset.yaml")


def test_config_file_reports_unlabelled_images_of_its_directory(tmp_path):
    write_files(tmp_path, BOX_DATASETS["yolo roboflow"] | {"spare/z.png": GENERATED_IMAGE})
    assert_contains(muntin.check(tmp_path / "data.yaml")["notes"][-1], "z.png: ", "no labels")


@pytest.mark.parametrize("label_directory", ["labels_my-project_2024", "labels/train"])
def test_label_directory_finds_images_in_sibling_directory(tmp_path, label_directory):
    write_files(tmp_path, {f"{label_directory}/a.txt": YOLO_ROWS, "images/train/a.jpg": GENERATED_IMAGE})
    assert muntin.check(tmp_path / label_directory)["usable_images"] == 1


@pytest.mark.parametrize(
    "rows",
    [
        [f"{BOX_ROW} 0.83"],
        [f"{BOX_ROW} 17"],
        [f"{BOX_ROW} 0.83 17"],
        [f"{BOX_ROW} 0.83 1", f"{BOX_ROW} 0.5 2"],
        [f"{TRIANGLE_ROW} 0.83 17"],
        [f"{TRIANGLE_ROW} 0.2 0.5 0.83"],
        [f"{TRIANGLE_ROW} 0.83", TRIANGLE_ROW],
        [f"{TRIANGLE_ROW} 0.83 1", f"{TRIANGLE_ROW} 0.5 2"],
    ],
)
def test_trailing_score_and_track_id_are_not_coordinates(tmp_path, rows):
    dataset = read_single_image_labels(tmp_path, "a.txt", "\n".join(rows))
    assert get_named_boxes(dataset) == [("0", [10, 10, 30, 40])] * len(rows)


def test_triangle_on_image_edge_is_read_among_other_polygons(tmp_path):
    dataset = read_single_image_labels(tmp_path, "a.txt", f"0 0.1 0.2 0.3 0.2 0.2 1\n{TRIANGLE_ROW}")
    assert get_named_boxes(dataset)[1] == ("0", [10, 10, 30, 50])


@pytest.mark.parametrize(
    ("row", "interpretations"),
    [("0 0.1 0.2 0.3 0.2 0.2 1", ["triangle", "track id"]), (f"{BOX_ROW} 0.1 0.2 1 0.3 0.8 1", ["polygon", "pose"])],
)
def test_ambiguous_row_is_rejected_without_other_evidence(tmp_path, row, interpretations):
    with pytest.raises(MuntinError) as caught:
        read_single_image_labels(tmp_path, "a.txt", row)
    (problem,) = [line for line in str(caught.value).splitlines() if "a.txt:1: " in line]
    assert_contains(problem.partition("a.txt:1: ")[2], *interpretations)


@pytest.mark.parametrize("trailing_values", ["", " 0.91", " 4", " 0.91 4"])
def test_predicted_pose_drops_trailing_values_and_low_score_points(tmp_path, trailing_values):
    row = f"{BOX_ROW} 0.1 0.2 0.9 0.5 0.5 0.02 0.3 0.8 0.7{trailing_values}"
    dataset = write_and_read_labels(tmp_path, POINT_DATASETS["yolo"] | {"a.txt": row})
    assert get_named_boxes(dataset) == CAT_BOXES
    assert get_visible_points(dataset) == EXPECTED_POINTS


@pytest.mark.parametrize(
    ("kpt_names", "expected_points", "expected_mirrored"),
    [
        (
            "{0: [left, right], 1: [handle, spout]}\nflip_idx: [1, 0]",
            ("left", "right", "handle", "spout"),
            (1, 0, 3, 2),
        ),
        ("{mouse: [left, right], bottle: [cap]}", ("left", "right", "cap"), None),
    ],
)
def test_point_names_are_per_class(tmp_path, kpt_names, expected_points, expected_mirrored):
    files = {
        "data.yaml": f"names: [mouse, bottle]\nkpt_shape: [2, 3]\nkpt_names: {kpt_names}",
        "a.txt": "0 0.25 0.5 0.3 0.5 0.2 0.4 2 0.3 0.6 2\n1 0.75 0.5 0.3 0.5 0.7 0.4 2 0 0 0\n",
        "a.png": make_noise_image(0, (200, 100)),
    }
    dataset = write_and_read_labels(tmp_path, files)
    assert (dataset.task.points, dataset.task.mirrored_points) == (expected_points, expected_mirrored)
    assert dataset.problems == []
    expected = [[[40, 40, 1], [60, 60, 1], [0, 0, 0]], [[0, 0, 0], [0, 0, 0], [140, 40, 1]]]
    np.testing.assert_allclose(dataset.images[0].objects.fields["landmarks"][:, :3], expected, atol=1e-3)
