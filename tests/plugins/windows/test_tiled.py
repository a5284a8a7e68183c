import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageDraw

import muntin
from muntin.config.resolver import parse_overrides
from muntin.model.run import Run
from scoring import score_model
from support.blobs import compute_blob_points, draw_blob_image
from support.networks import assemble_detector
from support.paths import RELEASED_DIRECTORY
from support.structures import make_task
from tiles import write_coco, write_defect_image

# A tile of the stored network covers 128 pixels of the image, and tiles start every 80: at 0, 80, 160 and so on.
IMAGE_SIZE = (368, 208)
PARENT_BOX = [230, 150, 410, 330]


@pytest.fixture(scope="module")
def detect_in_tiles():
    """A function that runs a stored blob detector on the tiles of a PIL image. The parity tests cover the ONNX form."""
    overrides = parse_overrides({"predict.window": {"use": "tiled", "overlap": 0.375}})
    detector, _ = Run(RELEASED_DIRECTORY / "finished").load_detector(overrides)

    @torch.no_grad()
    def detect_in_tiles(image):
        outputs = detector(torch.tensor(np.asarray(image)), torch.full_like(detector.thresholds, 0.4))
        return {name: values.numpy() for name, values in outputs.items()}

    return detect_in_tiles


@pytest.fixture(scope="module")
def zoomed_out_detector():
    return assemble_detector("tiny", make_task(2), {"predict.window": {"use": "tiled", "scale": 0.2}})


@pytest.fixture(scope="module")
def untrained_detector():
    return assemble_detector("tiny", make_task(), {"predict.window": {"use": "tiled", "scale": 0.7}})


def assert_detects_blob(detect_in_tiles, label, x, y, image_size=IMAGE_SIZE):
    radius = 15
    detections = detect_in_tiles(draw_blob_image([(label, x, y, radius)], image_size, seed=7))
    assert detections["labels"].tolist() == [label]
    np.testing.assert_allclose(detections["boxes"][0], [x - radius, y - radius, x + radius, y + radius], atol=3)
    np.testing.assert_allclose(detections["landmarks"][0, :, :2], compute_blob_points(x, y, radius), atol=3)


@pytest.mark.parametrize("x", [16, 80, 96, 104, 118, 128, 160, 220, 352])
@pytest.mark.parametrize("y", [40, 128])
def test_object_is_detected_once_wherever_the_seams_fall(detect_in_tiles, x, y):
    assert_detects_blob(detect_in_tiles, 1, x, y)


def test_touching_objects_on_a_seam_stay_separate(detect_in_tiles):
    detections = detect_in_tiles(draw_blob_image([(0, 113, 128, 15), (1, 143, 128, 15)], IMAGE_SIZE))
    boxes = detections["boxes"][detections["labels"].argsort()]
    np.testing.assert_allclose(boxes, [[98, 113, 128, 143], [128, 113, 158, 143]], atol=5)


@pytest.mark.parametrize(("left", "top"), [(230, 150), (150, 200), (300, 60)])
def test_object_larger_than_a_tile_is_detected_once(detect_in_tiles, left, top):
    # The disc has no dots, because at this size they would be objects of their own.
    image = draw_blob_image([], seed=7).resize((640, 480))
    box = [left, top, left + 180, top + 180]
    ImageDraw.Draw(image).ellipse(box, (230, 60, 40))
    np.testing.assert_allclose(detect_in_tiles(image)["boxes"], [box], atol=15)


@pytest.mark.parametrize("image_size", [IMAGE_SIZE, (1, 1)])
def test_blank_image_has_no_detections(detect_in_tiles, image_size):
    assert len(detect_in_tiles(draw_blob_image([], image_size))["boxes"]) == 0


def test_object_is_detected_in_an_image_smaller_than_a_tile(detect_in_tiles):
    assert_detects_blob(detect_in_tiles, 0, 30, 24, image_size=(70, 50))


@pytest.mark.parametrize(
    ("box", "label", "parent_score", "is_kept"),
    [
        pytest.param([236, 170, 300, 260], 0, 0.8, False, id="fragment"),
        pytest.param([236, 170, 300, 260], 1, 0.8, True, id="other class"),
        pytest.param([236, 170, 300, 260], 0, 0.1, True, id="low parent score"),
        pytest.param([240, 200, 270, 230], 0, 0.8, True, id="small object in front"),
        pytest.param([120, 100, 280, 200], 0, 0.8, True, id="neighbour"),
    ],
)
def test_merging_drops_only_fragments_of_a_larger_detection(zoomed_out_detector, box, label, parent_score, is_kept):
    detections = {
        "boxes": torch.tensor([box, PARENT_BOX]).float(),
        "scores": torch.tensor([0.9, parent_score]),
        "labels": torch.tensor([label, 0]),
    }
    scaled_sizes = torch.tensor([[128, 96], [64, 48]])  # The first tile covers 320 pixels, and the second the image.
    origins = torch.zeros(2, 2).long()
    merged = zoomed_out_detector.merge_tiles(torch.tensor([640, 480]), scaled_sizes, origins, detections)
    assert merged["boxes"].tolist() == ([box, PARENT_BOX] if is_kept else [PARENT_BOX])


@given(image_size=st.tuples(*[st.integers(1, 2500)] * 2), seed=st.integers(0, 99))
def test_object_that_fits_the_overlap_is_reliable_in_some_tile(untrained_detector, image_size, seed):
    size = torch.tensor(image_size)
    scaled_sizes, origins = untrained_detector.plan_tiles(size)
    assert (scaled_sizes[-1] <= 64).all()
    assert len(np.unique(torch.cat([scaled_sizes, origins], 1), axis=0)) == len(origins)
    tiles = torch.cat([origins, origins + 64], 1) * (size / scaled_sizes).repeat(1, 2)
    rng = np.random.default_rng(seed)
    for _ in range(20):
        sides = np.minimum(rng.uniform(1, 0.9 * 16 / 0.7, 2), image_size)
        corner = rng.uniform(0, image_size - sides)
        boxes = torch.tensor([*corner, *(corner + sides)]).float().expand(len(tiles), 4)
        assert untrained_detector.window.trusts(boxes, tiles, size.float()).any()


@pytest.mark.slow
def test_tiny_defects_are_detected_with_default_settings(tmp_path):
    images = [write_defect_image(tmp_path / f"{seed}.jpg", seed, (2400, 1600)) for seed in range(36)]
    categories = [{"id": 1, "name": "pit"}]
    train_path = write_coco(tmp_path / "train.json", categories, images[:30])
    test_path = write_coco(tmp_path / "test.json", categories, images[30:])
    run = muntin.train(train_path, out=tmp_path / "run", steps=300, set={"model.features.0.pretrained": False})
    assert muntin.load(run.model).metadata.predict["window"]["use"] == "tiled"
    assert score_model(run.model, test_path)["AP50"] > 0.9
