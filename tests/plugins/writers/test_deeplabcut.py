import json
import re
from io import StringIO

import numpy as np
import pandas as pd
import pytest
import tables
from PIL import Image

import muntin
from muntin.data.reading.readers import read_labels
from support.blobs import draw_blob_image
from support.files import write_video
from support.label_sets import EXPECTED_POINTS, REGISTRY, get_visible_points
from support.model_files import copy_with_metadata


def read_table(file):
    return pd.read_csv(file, header=[0, 1, 2, 3], index_col=0)


def test_rows_have_project_paths_and_pixel_centre_coordinates(trained, image_file, monkeypatch):
    monkeypatch.chdir(image_file.parent)
    muntin.label(trained.model, ".", format="deeplabcut", out="CollectedData_me.csv")
    table = read_table("CollectedData_me.csv")
    assert list(table.index) == ["labeled-data/video 1/img0.png"]
    expected = muntin.load(trained.model)(image_file).landmarks - [0.5, 0.5, 0]
    np.testing.assert_allclose(table.to_numpy().reshape(2, 2, 3), expected, atol=0.002)


def test_empty_first_frame_is_data_row_in_pandas(trained, image_file, tmp_path, cli):
    video = write_video(tmp_path / "a.mkv", [draw_blob_image([]), Image.open(image_file)])
    _, stdout, _ = cli("predict", trained.model, video, "--format", "deeplabcut", "--track")
    assert read_table(StringIO(stdout)).isna().all(axis=1).to_dict() == {0: True, 1: False}


@pytest.mark.parametrize("options", [[], ["--track"], ["--max-instances", 1]])
def test_dropped_second_animal_is_reported(trained, image_file, tmp_path, cli, options):
    model = copy_with_metadata(trained.model, tmp_path / "single.onnx", most_objects=1)
    two_animals = Image.open(image_file)
    one_animal = draw_blob_image([(0, 30, 40, 15)])
    for frames, expected_counts in [([two_animals, one_animal, two_animals], ["2"]), ([one_animal], [])]:
        video = write_video(tmp_path / f"{len(frames)}.mkv", frames)
        status, _, stderr = cli("predict", model, video, "--format", "deeplabcut", *options)
        assert (status, re.findall(r"(\d+) (?:images or )?frames have more", stderr)) == (0, expected_counts)


def test_hdf5_has_version_attribute_that_pandas_2_requires(point_labels, tmp_path):
    with tables.open_file(muntin.convert(point_labels, to="deeplabcut_h5", out=tmp_path / "a.h5")) as store:
        assert store.get_node_attr("/df_with_missing", "pandas_version") == "0.15.2"


def test_converted_labels_have_no_likelihood(point_labels, tmp_path):
    output_file = muntin.convert(point_labels, to="deeplabcut", out=tmp_path / "a.csv", set=["scorer=me"])
    scorers, _, axes, _ = (line.split(",")[1:] for line in output_file.read_text().splitlines())
    assert (set(scorers), axes) == ({"me"}, ["x", "y"] * 3)
    assert get_visible_points(read_labels(output_file, REGISTRY)) == EXPECTED_POINTS


def test_model_label_mark_survives_custom_scorer(image_file, tmp_path):
    detection = {"label": "cat", "box": [1, 2, 30, 40], "landmarks": [[5, 6, 0.8]]}
    source = tmp_path / "predicted.jsonl"
    source.write_text(json.dumps({"image": str(image_file), "detections": [detection]}))
    output_file = muntin.convert(source, to="deeplabcut", out=tmp_path / "a.csv", set=["scorer=me"])
    assert read_labels(output_file, REGISTRY).has_model_labels
