"""Every command either reads or logs each image, page and video in a directory."""

import csv
import sys
from io import StringIO

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import muntin
from muntin.inference.errors import FailedInputsError
from muntin.io.images import read_image
from support.files import write_video
from support.predictions import STACK_PAGES, load_shared_model, parse_json_lines, write_stack
from support.structures import assert_same_detections


@pytest.fixture
def model(trained):
    return load_shared_model(trained.model)


@pytest.fixture(scope="module")
def mixed_directory(tmp_path_factory):
    """An image, a video, a stack, unsupported images and a sidecar, as on a camera's memory card."""
    directory = tmp_path_factory.mktemp("card")
    STACK_PAGES[0].save(directory / "a.png")
    write_video(directory / "b.mkv", STACK_PAGES[:2])
    write_stack(directory / "c.tif")
    for name in ("d.jp2", "e.CR2", "f.cr2", "notes.txt"):
        (directory / name).touch()
    return directory


def test_directory_gives_images_videos_and_pages_and_logs_other_files(model, mixed_directory, capsys):
    frames = [(path.name, detections.frame) for path, detections in muntin.predict(model, mixed_directory)]
    assert frames == [("a.png", None), ("b.mkv", 0), ("b.mkv", 1), ("c.tif", 0), ("c.tif", 1), ("c.tif", 2)]
    stderr = capsys.readouterr().err
    assert "d.jp2" in stderr
    assert "e.CR2 and 1 more" in stderr
    assert "notes.txt" not in stderr


def test_csv_of_a_mixed_directory_has_frame_numbers(model, mixed_directory, capsys):
    muntin.predict(model, mixed_directory, format="csv")
    rows = csv.DictReader(StringIO(capsys.readouterr().out))
    assert [row["frame"] for row in rows] == ["", "0", "1", "1", "0", "1", "1", "2"]


@pytest.mark.parametrize("format_name", ["coco", "label_studio", "deeplabcut"])
def test_image_format_logs_skipped_videos_and_pages(model, mixed_directory, capsys, format_name):
    muntin.predict(model, mixed_directory, format=format_name)
    stdout, stderr = capsys.readouterr()
    expected_count = 2 if format_name == "label_studio" else 1  # A task has its image's URL and its path.
    assert [stdout.count(name) for name in ("a.png", "b.mkv", "c.tif")] == [expected_count, 0, expected_count]
    assert str(mixed_directory / "b.mkv") in stderr
    assert f"{mixed_directory / 'c.tif'}: " in stderr


def test_tracking_reads_videos_and_stacks_and_logs_still_images(model, mixed_directory, capsys):
    results = muntin.predict(model, mixed_directory, track=True)
    disc_ids = [detections.track_ids[detections.labels == 0].tolist() for _, detections in results]
    assert disc_ids == [[1]] * 5
    assert str(mixed_directory / "a.png") in capsys.readouterr().err


def test_bench_logs_skipped_videos(trained, mixed_directory, capsys):
    muntin.bench(trained.model, mixed_directory, seconds=0.01)
    stderr = capsys.readouterr().err
    assert str(mixed_directory / "b.mkv") in stderr
    assert "d.jp2" in stderr


@pytest.mark.slow
def test_verify_reads_every_page(trained, mixed_directory, capsys):
    still_count = muntin.verify(trained.directory, trained.model, mixed_directory / "a.png").images
    assert muntin.verify(trained.directory, trained.model, mixed_directory).images >= still_count + len(STACK_PAGES)
    assert "b.mkv" in capsys.readouterr().err


def test_linked_directories_are_read_once_and_a_broken_link_fails(model, mixed_directory, tmp_path, capsys):
    for link_name, target in [("card", mixed_directory), ("drive", "unmounted"), ("cycle", ".")]:
        (tmp_path / link_name).symlink_to(target)
    with pytest.raises(FailedInputsError) as raised:
        muntin.predict(model, tmp_path, format="jsonl")
    stdout, stderr = capsys.readouterr()
    assert (raised.value.failure_count, len(parse_json_lines(stdout))) == (1, 6)
    assert f"{tmp_path / 'drive'}: " in stderr


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"}), ("a.webp", {"lossless": True}), ("a.png", {})],
)
def test_each_page_has_detections_and_a_drawing(model, tmp_path, name, options):
    results = muntin.predict(model, write_stack(tmp_path / name, **options), draw=tmp_path / "out")
    for number, ((_, detections), page) in enumerate(zip(results, STACK_PAGES, strict=True)):
        assert_same_detections(detections.to_json(), model(page).to_json())
        assert detections.frame == number
        assert (tmp_path / f"out/a-page000{number}.jpg").exists()


def test_truncated_stack_gives_its_complete_pages_and_fails(model, tmp_path, capsys):
    path = write_stack(tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(FailedInputsError):
        muntin.predict(model, path, format="jsonl")
    stdout, stderr = capsys.readouterr()
    assert [row["frame"] for row in parse_json_lines(stdout)] == [0, 1]
    assert f"{path}: " in stderr


@pytest.fixture(scope="module")
def heic_path(tmp_path_factory):
    """A HEIC file as an iPhone writes it: tiled, and rotated by its EXIF orientation."""
    path = tmp_path_factory.mktemp("heic") / "IMG_1.HEIC"
    exif = Image.Exif()
    exif[0x112] = 6
    heif_file = pillow_heif.from_pillow(STACK_PAGES[1].rotate(90, expand=True))
    heif_file.save(path, quality=-1, chroma=444, exif=exif.tobytes(), tile_size=64)
    return path


def test_heic_is_read_upright_without_registering_a_pillow_plugin(model, heic_path):
    np.testing.assert_allclose(read_image(heic_path), np.asarray(STACK_PAGES[1], int), atol=3)
    ((path, detections),) = muntin.predict(model, heic_path.parent)
    assert (path, sorted(detections.names)) == (heic_path, ["disc", "鱼"])
    assert "HEIF" not in Image.OPEN


def test_heic_without_its_extra_names_the_extra(model, heic_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(FailedInputsError):
        list(muntin.predict(model, heic_path.parent))
    stderr = capsys.readouterr().err
    assert heic_path.name in stderr
    assert "[heic]" in stderr
