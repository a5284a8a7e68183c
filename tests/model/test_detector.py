import numpy as np
import pytest
import torch

from muntin import UnknownNameError
from muntin.model import Canvas, box_sizes
from muntin.model.errors import UnsupportedMirrorError
from support.blobs import draw_blob_image
from support.networks import assemble_detector, create_noise_image, randomise_outputs
from support.structures import make_task


@pytest.mark.parametrize("box", ["sides", "distributions"])
@torch.no_grad()
def test_mirror_makes_the_detector_symmetric(box):
    settings = {"model.heads.0.box": box, "model.features.1.strides": [8, 16, 32], "predict.mirror": True}
    detector = assemble_detector("tiny", make_task(2), settings)
    randomise_outputs(detector.network)
    image = create_noise_image(64, 64)
    box = detector(image, torch.zeros(2))["boxes"][0]
    x1, y1, x2, y2 = detector(image.flip(1), torch.zeros(2))["boxes"][0]
    np.testing.assert_allclose(box, [64 - x2, y1, 64 - x1, y2], atol=0.01)


def test_mirror_refuses_a_head_that_cannot_be_mirrored():
    with pytest.raises(UnsupportedMirrorError, match="ClassifyLocalize"):
        assemble_detector("tiny", make_task(), {"model.heads.0.box": "fractions", "predict.mirror": True})


def test_mirror_refuses_a_sliding_window():
    with pytest.raises(UnsupportedMirrorError, match="sliding"):
        assemble_detector("window", make_task(), {"model.heads.0.box": "sides", "predict.mirror": True})


def test_threshold_of_an_unknown_class_is_refused():
    with pytest.raises(UnknownNameError) as caught:
        assemble_detector("tiny", make_task(), {"predict.thresholds": {"c9": 0.5}})
    assert caught.value.name == "c9"


@pytest.mark.parametrize(("height", "width"), [(14, 14), (15, 40), (57, 31), (58, 62), (99, 14), (23, 600)])
@torch.no_grad()
def test_bands_give_the_predictions_of_one_pass(height, width):
    detector = assemble_detector("window", make_task(), {"model.features.0.widths": [4, 16, 16]})
    detector.window.band_pixels = 500
    pixels = 255 * torch.rand(1, 3, height, width)
    size = torch.tensor([width, height])
    actual = detector.run_canvas(pixels, Canvas.single_view(size, size))
    expected_preds, expected_anchors = detector.network(pixels)
    np.testing.assert_allclose(actual.preds, expected_preds, atol=1e-4)
    np.testing.assert_array_equal(actual.anchors, expected_anchors)


@torch.no_grad()
def test_tile_origin_shifts_boxes_and_points_but_not_vectors_and_values():
    window = {"use": "tiled", "size": 512, "overlap": 0.5, "zoom_out": False}
    settings = {"model.heads.1": "landmark", "predict.window": window, "predict.select": "best"}
    detector = assemble_detector("tiny", make_task(point_count=2), settings)

    def refine_fields(kept, preds, anchors):
        return {"vector": preds[kept, :2] * box_sizes(anchors[kept]), "value": preds[kept]}

    detector.network.heads[0].refine = refine_fields
    detector.output_names += ["vector", "value"]
    # The image repeats every 256 pixels, so the two tiles show the same pixels.
    image = torch.tensor(np.asarray(draw_blob_image([(0, 150, 30, 15)], (256, 64)))).repeat(1, 3, 1)
    tiles = detector.decode_tiles(*detector.run_network(image))
    anchors = tiles[0].anchors
    is_near_object = (anchors[:, :1] > 100) & (anchors[:, :1] < 200) & (anchors[:, 3:] < 64)
    first, second = [
        detector.postprocess(tile._replace(scores=tile.scores * is_near_object), torch.zeros(1)) for tile in tiles
    ]
    assert len(first["boxes"]) == 1
    for name, shift in {"boxes": [256, 0, 256, 0], "landmarks": [256, 0, 0], "vector": 0, "value": 0}.items():
        np.testing.assert_allclose(second[name], first[name] + torch.tensor(shift), atol=1e-2)
