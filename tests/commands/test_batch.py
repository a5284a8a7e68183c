"""`muntin batch` on local threads."""

import os

import pytest
from pyarrow import parquet

import muntin
from muntin.inference.errors import FailedInputsError
from muntin.utils.errors import InvalidArgumentError, OutputExistsError
from support.blobs import draw_blob_image
from support.files import write_video
from support.model_files import copy_with_metadata
from support.predictions import load_shared_model, write_stack
from support.stream_servers import expect_no_connection
from support.structures import assert_same_detections


@pytest.fixture(scope="module")
def expected_results(trained, blobs):
    return list(muntin.predict(load_shared_model(trained.model), blobs.parent))


def test_jsonl_equals_the_output_of_predict(trained, blobs, expected_results, tmp_path):
    output_path = muntin.batch(trained.model, blobs.parent, out=tmp_path / "a.jsonl")
    assert output_path.read_text() == "".join(detections.to_json_line(path) for path, detections in expected_results)


def test_parquet_has_the_rows_of_predict_and_an_error_row(trained, blobs, expected_results, tmp_path, cli):
    (tmp_path / os.fsdecode(b"caf\xe9.png")).write_bytes(blobs.with_name("1.png").read_bytes()[:500])
    output_path = tmp_path / "detections.parquet"
    status, stdout, stderr = cli("batch", trained.model, tmp_path, blobs.parent, "--out", output_path)
    assert (status, stdout) == (1, "")
    assert "Error: 1 " in stderr
    error_row, *rows = parquet.read_table(output_path).to_pylist()
    assert error_row["image"].endswith("caf\\xe9.png")
    assert error_row["detections"] is None
    assert "truncated" in error_row["error"]
    for row, (path, detections) in zip(rows, expected_results, strict=True):
        assert (row["image"], row["error"]) == (str(path), None)
        assert_same_detections(row["detections"], detections.to_json())


def test_every_page_has_a_row_and_skipped_inputs_are_reported(trained, tmp_path, capsys):
    image_directory = tmp_path / "images"
    image_directory.mkdir()
    pages = [draw_blob_image([(0, 30 + 9 * index, 40, 15)]) for index in range(3)]
    pages[0].save(image_directory / "a.png")
    write_stack(image_directory / "b.tif", pages)
    write_video(image_directory / "c.mkv", pages)
    (image_directory / "drive").symlink_to("unmounted")
    model_path = copy_with_metadata(trained.model, tmp_path / "eager.onnx", predict={"min_score": 0})
    with pytest.raises(FailedInputsError) as raised:
        muntin.batch(model_path, image_directory, out=tmp_path / "a.parquet")
    assert raised.value.failure_count == 1
    assert str(raised.value).startswith(f"{image_directory / 'drive'}: ")
    stderr = capsys.readouterr().err
    assert [stderr.count(text) for text in ("predict.max_detections", "c.mkv", "drive")] == [1, 1, 0]
    rows = parquet.read_table(tmp_path / "a.parquet").to_pylist()
    assert [(row["frame"], row["capped"]) for row in rows] == [(None, True), (0, True), (1, True), (2, True)]
    assert_same_detections(rows[3]["detections"][:1], load_shared_model(trained.model)(pages[2], 0).to_json()[:1])


def test_invalid_options_are_rejected_before_any_output(trained, blobs, tmp_path):
    (tmp_path / "existing.jsonl").write_text("existing")
    with pytest.raises(OutputExistsError):
        muntin.batch(trained.model, blobs.parent, out=tmp_path / "existing.jsonl")
    with expect_no_connection() as address:
        for parameter, value in [("out", tmp_path / "a.csv"), ("address", f"ray://{address}"), ("workers", 0)]:
            with pytest.raises(InvalidArgumentError) as raised:
                muntin.batch(trained.model, blobs.parent, **{"out": tmp_path / "a.jsonl", parameter: value})
            assert raised.value.parameter == parameter
    assert [path.name for path in tmp_path.iterdir()] == ["existing.jsonl"]
