"""`muntin pick`."""

import json
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngImageFile

import muntin
from muntin import CheckFailedError, FileError, MuntinError, OutputExistsError
from muntin.data.reading.readers import read_labels
from muntin.evaluation.errors import NoUnseenImageError
from muntin.evaluation.image_pool import ImagePool
from support.blobs import draw_blob_image, write_blobs
from support.files import write_coco_subset, write_json, write_video
from support.label_sets import REGISTRY, make_noise_image


def write_photos(directory, count):
    """Write `count` noise images of different tints to the new `directory`, and return it."""
    directory.mkdir()
    for seed in range(count):
        colour = np.random.default_rng(seed).integers(256, size=3).tolist()
        tint = Image.new("RGB", (100, 50), tuple(colour))
        Image.blend(make_noise_image(seed), tint, 0.6).save(directory / f"{seed}.jpg")
    return directory


def get_picked_files(result):
    return {row["file"] for row in result["picked"]}


@pytest.fixture
def pool_directory(tmp_path):
    (tmp_path / "pool").mkdir()
    return tmp_path / "pool"


@pytest.fixture(scope="module")
def model(trained):
    return muntin.load(trained.model)


@pytest.fixture(scope="module")
def unseen_directory(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("unseen"), 8, seed=3).parent


def test_pick_without_model_selects_diverse_images(pool_directory, tmp_path, cli):
    """Images 1 to 27 show the same disc. Image 0 has it elsewhere, and 28 and 29 have squares at two positions."""
    for index in range(30):
        x = 90 if index in (0, 29) else 30
        draw_blob_image([(index // 28, x, 45, 28)], seed=index).save(pool_directory / f"{index}.png")
    output_directory = tmp_path / "out"
    status, stdout, _ = cli("pick", pool_directory, "--count", 4, "--out", output_directory)
    names = {path.name for path in output_directory.iterdir()}
    assert (status, len(names)) == (0, 5)
    assert {"0.png", "28.png", "29.png", "picked.csv"} < names
    assert (output_directory / "28.png").read_bytes() == (pool_directory / "28.png").read_bytes()
    assert "unlike" in stdout
    with pytest.raises(OutputExistsError):
        muntin.pick(pool_directory, count=4, out=output_directory)


def test_pick_without_model_keeps_bit_depth_of_stack(tmp_path):
    pages = [np.asarray(make_noise_image(seed).convert("L"), np.uint16) * 4 + 3 for seed in (0, 0, 0, 1)]
    pages[1][0, 0] += 1
    first_page, *other_pages = map(Image.fromarray, pages)
    first_page.save(tmp_path / "stack.tif", save_all=True, append_images=other_pages)
    picked = muntin.pick(tmp_path / "stack.tif", count=2, out=tmp_path / "out")["picked"]
    assert 3 in {row["frame"] for row in picked}
    for row in picked:
        with Image.open(tmp_path / "out" / row["file"]) as frame:
            assert np.array_equal(frame, pages[row["frame"]])


def test_pick_gives_each_source_minimum_share(tmp_path):
    photos = write_photos(tmp_path / "photos", 60)
    with Image.open(photos / "0.jpg") as background:
        frames = [background.copy() for _ in range(10)]
    for index, frame in enumerate(frames):
        frame.paste("white", (9 * index, 20, 9 * index + 5, 25))
    picked = muntin.pick(photos, write_video(tmp_path / "a.mkv", frames), count=8, out=tmp_path / "out")["picked"]
    assert Counter(row["frame"] is not None for row in picked) == {True: 2, False: 6}


def test_pick_selects_one_of_two_copies(pool_directory, tmp_path):
    make_noise_image(0).save(pool_directory / "a.png")
    ImageOps.mirror(make_noise_image(0)).save(pool_directory / "b.png")
    make_noise_image(1).save(pool_directory / "c.png")
    result = muntin.pick(pool_directory, count=3, out=tmp_path / "out")
    assert get_picked_files(result) in ({"a.png", "c.png"}, {"b.png", "c.png"})


def test_pick_skips_unreadable_image_and_fails_at_end(tmp_path):
    photos = write_photos(tmp_path / "photos", 2)
    (photos / "broken.png").write_text("?")
    with pytest.raises(CheckFailedError) as caught:
        muntin.pick(photos, count=2, out=tmp_path / "out")
    assert get_picked_files(caught.value.result) == {"0.jpg", "1.jpg"}


@pytest.mark.parametrize("format", [None, "yolo", "label_studio", "csv", "deeplabcut"])
def test_pre_labels_of_picks_read_back(model, unseen_directory, tmp_path, format):
    muntin.pick(model, unseen_directory, count=3, out=tmp_path / "out", format=format)
    labels = read_labels(tmp_path / "out", REGISTRY)
    assert labels.has_model_labels
    assert (labels.problems, len(labels.images)) == ([], 3)
    for image in labels.images:
        assert image.path.is_relative_to(tmp_path)
        assert len(image.objects) == len(model(image.path))


def test_pick_excludes_training_and_validation_images(model, blobs, unseen_directory, tmp_path):
    result = muntin.pick(model, blobs.parent, unseen_directory, count=5, out=tmp_path / "out")
    assert result["candidates"] == 8
    assert {Path(row["source"]).parent for row in result["picked"]} == {unseen_directory}
    with pytest.raises(NoUnseenImageError):
        muntin.pick(model, blobs.with_name("1.png"), count=1, out=tmp_path / "none")


@pytest.mark.slow
def test_pick_excludes_test_images(train, blobs, tmp_path):
    labels = json.loads(write_coco_subset(blobs, tmp_path / "labels.json", range(12)).read_text())
    for image in labels["images"]:
        image["split"] = "test" if image["id"] < 4 else "train"
    run = train(write_json(tmp_path / "labels.json", **labels), steps=1)
    muntin.export(run.directory, out=run.model)
    paths = [blobs.with_name(f"{index}.png") for index in range(14)]
    assert get_picked_files(muntin.pick(run.directory, paths, count=14, out=tmp_path / "out")) == {"12.png", "13.png"}


def test_pick_selects_video_frame_that_flickers(model, tmp_path):
    frames = [draw_blob_image([] if index == 7 else [(0, 30 + index, 40, 15)], seed=900 + index) for index in range(14)]
    result = muntin.pick(model, write_video(tmp_path / "a.mkv", frames), count=1, out=tmp_path / "out")
    (row,) = result["picked"]
    assert (row["file"], row["frame"]) == ("a-frame000007.png", 7)
    assert "flicker" in row["reason"]
    assert np.array_equal(model.read_pixels(tmp_path / "out" / row["file"]), frames[7])


def test_pick_accepts_run_directory_and_decodes_each_image_once(trained, blobs, pool_directory, tmp_path, monkeypatch):
    draw_blob_image([(0, 50, 50, 25)], seed=77).save(pool_directory / "new.png")
    shutil.copy(blobs.with_name("1.png"), pool_directory)
    decode_counts = Counter()
    load_prepare = PngImageFile.load_prepare

    def count_and_prepare(image):
        decode_counts[image.fp.name] += 1
        load_prepare(image)

    monkeypatch.setattr(PngImageFile, "load_prepare", count_and_prepare)
    result = muntin.pick(trained.directory, pool_directory, count=5, out=tmp_path / "out")
    assert get_picked_files(result) == {"new.png"}
    assert Path(result["labels"]).exists()
    assert decode_counts[str(pool_directory / "new.png")] == decode_counts[str(pool_directory / "1.png")] == 1


def test_pick_rejects_unsuitable_format_before_scan(tmp_path, monkeypatch):
    photos = write_photos(tmp_path / "photos", 2)
    with monkeypatch.context() as patch:
        patch.setattr(ImagePool, "choose_candidates", lambda *_: pytest.fail("The pool was scanned."))
        with pytest.raises(MuntinError, match="points"):
            muntin.pick(photos, count=1, out=tmp_path / "out", format="deeplabcut")
    assert len(muntin.pick(photos, count=1, out=tmp_path / "out", format="coco")["picked"]) == 1


def test_pick_can_be_retried_after_write_error(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise FileError("The disk is full.")

    photos = write_photos(tmp_path / "photos", 2)
    with monkeypatch.context() as patch, pytest.raises(FileError, match="disk is full"):
        patch.setattr("muntin.evaluation.pick_output.stream_text", raise_disk_full)
        muntin.pick(photos, count=1, out=tmp_path / "out", format="coco")
    assert len(muntin.pick(photos, count=1, out=tmp_path / "out")["picked"]) == 1


@pytest.mark.parametrize(("options", "expected"), [(["--classes", "cat, a<b"], ["cat", "a<b"]), ([], ["object"])])
def test_pick_without_model_configures_label_studio_classes(tmp_path, cli, options, expected):
    photos = write_photos(tmp_path / "photos", 2)
    assert cli("pick", photos, "--count", 2, "--out", tmp_path / "out", "--format", "label_studio", *options)[0] == 0
    config = ElementTree.parse(tmp_path / "out/labels.label_config.xml")
    assert [label.get("value") for label in config.findall("RectangleLabels/Label")] == expected
