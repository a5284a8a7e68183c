"""Heads that predict a map of the whole network input, in training, in prediction and in the exported file."""

import numpy as np
import pytest
import torch

import muntin
from muntin.config.registry import StageEntry
from muntin.config.resolver import parse_overrides
from muntin.model import Canvas, ImageMap, Window, box_centres
from muntin.model.errors import MissingFieldError, UnsupportedWindowError
from muntin.onnx_export.draft import export_detector
from muntin.onnx_export.parity import verify_detector
from muntin_plugins.select.nms import Nms
from support import occupancy_head
from support.blobs import draw_blob_image
from support.networks import PREDICT_SETTINGS, assemble_detector, create_noise_image, randomise_outputs, resolve_preset
from support.occupancy_head import TARGET_OCCUPANCY, Occupancy
from support.pipelines import run_detector, write_pipeline
from support.structures import make_task

BOX_HEAD = {"use": "classify_localize", "box": "distributions", "loss": "ciou"}


class CellPositions(Occupancy):
    """A head whose map holds each cell's position in the network input, and whose field is that at the anchor."""

    def __init__(self, levels, anchors):
        super().__init__(levels, anchors)
        self.level = levels[0]
        self.fields = {"position": "value"}

    def compute_image_map(self, maps):
        batch_size, _, row_count, column_count = maps[0].shape
        centres = self.level.compute_centres((row_count, column_count))
        return centres.T.reshape(1, 2, row_count, column_count).expand(batch_size, -1, -1, -1)

    def decode_image_map(self, image_map, preds, anchors, fields):
        return {"position": image_map.sample(box_centres(anchors)[None, :, None])[0, :, :, 0].T}


class BoxesFromMap(Occupancy):
    def __init__(self, levels, anchors):
        super().__init__(levels, anchors)
        self.fields = {"boxes": "box"}


class TwoScales(Window):
    def __init__(self):
        super().__init__()

    def forward(self, size):
        return [Canvas.single_view(size * scale, size * scale) for scale in (1, 2)]


class OccupancyNms(Nms):
    needs = {"occupancy": "value"}  # noqa: RUF012


STAGE_ENTRIES = [
    StageEntry("head", "occupancy", Occupancy, "test"),
    StageEntry("head", "cell_positions", CellPositions, "test"),
    StageEntry("head", "boxes_from_map", BoxesFromMap, "test"),
    StageEntry("window", "two_scales", TwoScales, "test"),
    StageEntry("select", "occupancy_nms", OccupancyNms, "test"),
]


def build_detector(head="occupancy", settings=(), preset="tiny"):
    settings = {"model.heads": [BOX_HEAD, head], **dict(settings)}
    return assemble_detector(preset, make_task(), settings, STAGE_ENTRIES)


def test_sample_interpolates_between_cell_centres_and_repeats_the_border():
    image_map = ImageMap(torch.tensor([[[[0.0, 10], [20, 30]]]]), region=torch.tensor([100.0, 50, 140, 70]))
    points = torch.tensor([[[[110.0, 55], [130, 65], [120, 55], [120, 60], [900, 0]]]])
    np.testing.assert_allclose(image_map.sample(points)[0, 0, 0], [0, 30, 5, 15, 10], atol=1e-5)


@pytest.mark.parametrize("window", ["whole", {"use": "tiled", "scale": 0.7}], ids=["whole", "tiled"])
@torch.no_grad()
def test_image_map_moves_into_the_image_with_the_anchors(window):
    detector = build_detector("cell_positions", {"predict.window": window})
    size, raw_outputs = detector.run_network(create_noise_image(130, 200))
    tiles = detector.decode_tiles(size, raw_outputs)
    assert (len(tiles) > 1) == (window != "whole")
    view_centres = box_centres(raw_outputs[0].anchors)
    for predictions in tiles:
        anchor_index = 11
        scores = torch.zeros_like(predictions.scores).index_fill(0, torch.tensor([anchor_index]), 1)
        detections = detector.postprocess(predictions._replace(scores=scores), torch.tensor([0.5]))
        np.testing.assert_allclose(detections["position"], view_centres[[anchor_index]], atol=1e-3)


@torch.no_grad()
def test_mirror_averages_the_fields_that_each_view_decodes():
    detector = build_detector(settings={"predict.mirror": True})
    network = detector.network
    randomise_outputs(network)
    image = create_noise_image(64, 64)
    size, raw_outputs = detector.run_network(image)
    predictions = detector.decode_outputs(size, raw_outputs)
    detections = detector.postprocess(predictions, torch.zeros(1))
    best_index = predictions.scores.argmax()
    row, column = divmod(int(best_index), 8)

    head = network.image_map_heads[0]
    view = image.permute(2, 0, 1)[None].float()
    preds, _, values = network(view)
    flipped_preds, _, flipped_values = network(view.flip(-1))
    boxes = detections["boxes"][None, :1]
    coefficients = preds[:, None, 8 * row + column, -head.width :]
    flipped_coefficients = flipped_preds[:, None, 8 * row + 7 - column, -head.width :]
    plain = occupancy_head.compute_logits(head.locate_image_map(values), coefficients, boxes)
    mirrored = occupancy_head.compute_logits(
        head.locate_image_map(flipped_values.flip(-1)), flipped_coefficients, boxes
    )
    assert (plain - mirrored).abs().max() > 0.1
    torch.testing.assert_close(detections["occupancy"][0], (plain.sigmoid() + mirrored.sigmoid())[0, 0] / 2)


@torch.no_grad()
def test_image_without_detections_gives_an_empty_field():
    assert build_detector()(create_noise_image(40, 50), torch.ones(1))["occupancy"].shape == (0, 5)


@pytest.mark.parametrize("window", ["naive", "convolutional", "two_scales"])
def test_window_that_joins_several_inputs_is_refused(window):
    class WindowOccupancy(Occupancy):
        def __init__(self, levels, anchors):
            super().__init__(levels, anchors)
            self.prototypes = torch.nn.Identity()

    settings = {"model.heads.1": "window_occupancy", "model.features.0.widths": [4, 8, 8], "predict.window": window}
    stage_entries = [*STAGE_ENTRIES, StageEntry("head", "window_occupancy", WindowOccupancy, "test")]
    with pytest.raises(UnsupportedWindowError, match=f"{window}.*WindowOccupancy"):
        assemble_detector("window", make_task(), settings, stage_entries)


def test_select_stage_cannot_need_a_field_of_the_image_map():
    with pytest.raises(MissingFieldError, match="occupancy_nms") as caught:
        build_detector(settings={"predict.select": "occupancy_nms"})
    assert caught.value.field_name == "occupancy"


def test_boxes_cannot_come_from_the_image_map_alone():
    with pytest.raises(MissingFieldError) as caught:
        build_detector("boxes_from_map")
    assert caught.value.field_name == "boxes"


@pytest.mark.slow
def test_outside_head_trains_and_is_exported(blobs, tmp_path):
    pipeline = {
        "plugins": [occupancy_head.__file__],
        "model": {
            "features": [
                {"use": "timm", "name": "test_resnet", "pretrained": False},
                {"use": "pyramid", "width": 32, "strides": [4]},
            ],
            "anchors": "grid",
            "heads": [BOX_HEAD, "occupancy"],
            "size": 64,
        },
        "train": {"batch": 8, "lr": 0.01},
    }
    run = muntin.train(blobs, out=tmp_path / "run", pipeline=write_pipeline(tmp_path, pipeline), steps=120)

    # Training writes no file that fails verification.
    detections = muntin.load(run.model)(draw_blob_image([(0, 90, 40, 15)]), 0.1)
    np.testing.assert_allclose(detections.boxes[0], [75, 25, 105, 55], atol=5)
    np.testing.assert_allclose(detections.fields["occupancy"][0], TARGET_OCCUPANCY, atol=0.25)

    window = {"use": "tiled", "overlap": 0.375, "zoom_out": False}
    tiled_detector, _ = run.load_detector(parse_overrides({"predict.window": window}))
    outputs = run_detector(tiled_detector, draw_blob_image([(0, 290, 205, 15)], (400, 300)), 0.1)
    np.testing.assert_allclose(outputs["boxes"][0], [275, 190, 305, 220], atol=5)
    np.testing.assert_allclose(outputs["occupancy"][0], TARGET_OCCUPANCY, atol=0.25)


@pytest.mark.slow
def test_tiled_and_mirrored_image_map_passes_parity():
    settings = {
        "model.heads": [BOX_HEAD, "occupancy"],
        "predict.window": {"use": "tiled", "zoom_out": False},
        "predict.mirror": True,
    }
    pipeline = resolve_preset("tiny", PREDICT_SETTINGS | settings, STAGE_ENTRIES).pipeline
    detector = build_detector(settings=settings)
    randomise_outputs(detector.network)
    assert detector.uses_mirror
    images = [("noise", create_noise_image(90, 120).numpy())]
    assert verify_detector(detector, export_detector(detector, pipeline), "file", images).detections
