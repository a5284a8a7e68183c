"""The whole detector in PyTorch, from raw pixels to final detections: the reference that an export must equal.

Throughout, `size` is the image's width and height as an int64 [2] tensor, and `thresholds` is the [classes] minimum
scores. Detections are a dict of [n, ...] tensors, under the keys in `Detector.output_names`.
"""

from typing import Self

import torch
from torch import Tensor, nn

from muntin.config.pipeline import Pipeline, require_setting
from muntin.config.registry import Registry
from muntin.data import Augment
from muntin.model.boxes import box_sizes
from muntin.model.errors import UnsupportedWindowError
from muntin.model.letterbox import letterbox_image
from muntin.model.network import Network, NetworkOutputs
from muntin.model.outputs import Predictions, RawOutputs
from muntin.model.stages import Canvas, ImageMap, Select, Tiling, Window
from muntin.structures.task import BOXES, Task, resolve_class_thresholds
from muntin.utils.errors import UnknownNameError

# Scores are rounded to this many steps, so that those that differ only by rounding noise tie in every runtime.
_SCORE_STEP_COUNT = 2**14
_PIXELS_PER_CHUNK = 2**18


def compute_chunk_size(crop_size: int) -> int:
    """Compute how many square crops of side `crop_size` go through the network in one batch."""
    return max(1, _PIXELS_PER_CHUNK // crop_size**2)


class Detector(nn.Module):
    """A network with its window and its post-processing, in evaluation mode."""

    def __init__(
        self,
        network: Network,
        window: Window,
        select: Select,
        task: Task,
        thresholds: list[float],
        uses_mirror: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.window = window
        self.select = select
        self.task = task
        self.thresholds = torch.tensor(thresholds, dtype=torch.float32)
        self.uses_mirror = uses_mirror
        """Whether the network also runs on the horizontal flip of each input."""
        extra_field_names = [name for name in network.fields if name != BOXES]
        self.output_names = [BOXES, "scores", "labels", *extra_field_names]
        self.eval()

    @classmethod
    def assemble(
        cls,
        network: Network,
        pipeline: Pipeline,
        task: Task,
        registry: Registry,
        validated_thresholds: dict[str, float] | None = None,
    ) -> Self:
        """Build the `predict` stages of `pipeline` around `network`, and check that they fit it.

        `validated_thresholds` has the thresholds that validation chose, by class. `predict.thresholds` overrides them.
        """
        predict = pipeline.predict
        window = _build_window(network, pipeline, registry)
        limit = require_setting(predict.max_detections, "predict.max_detections")
        select_config = require_setting(predict.select, "predict.select")
        select = registry.build_stage("select", select_config, Select, task=task, limit=limit)
        network.check_provides_fields(select.needs, select_config)

        configured_thresholds = predict.thresholds or {}
        for class_name in configured_thresholds:
            if class_name not in task.classes:
                raise UnknownNameError("class in `predict.thresholds`", class_name, task.classes)
        thresholds_by_class = (validated_thresholds or {}) | configured_thresholds
        thresholds = resolve_class_thresholds(task.classes, predict.min_score, thresholds_by_class)

        if predict.mirror:
            network.check_can_mirror()
        uses_mirror = bool(predict.mirror) and _is_trained_on_flips(pipeline, task, registry)
        return cls(network, window, select, task, thresholds, uses_mirror)

    def forward(self, image: Tensor, thresholds: Tensor) -> dict[str, Tensor]:
        """Detect the objects in a uint8 [H, W, 3] `image`."""
        size, raw_outputs = self.run_network(image)
        return self.postprocess_tiles(size, self.decode_tiles(size, raw_outputs), thresholds)

    def plan_canvases(self, size: Tensor) -> list[Canvas]:
        """Return the window's canvases for an image of `size`, without those that have no view."""
        return [canvas for canvas in self.window(size) if len(canvas.origins)]

    def plan_tiles(self, size: Tensor) -> tuple[Tensor, Tensor]:
        """Return the [V, 2] size that the image is resized to for each tile, and the tiles' [V, 2] origins in that."""
        canvases = self.window(size)
        scaled_sizes = [canvas.scaled_size + torch.zeros_like(canvas.origins) for canvas in canvases]
        return torch.cat(scaled_sizes), torch.cat([canvas.origins for canvas in canvases])

    def run_network(self, image: Tensor) -> tuple[Tensor, list[RawOutputs]]:
        """Run the network on a uint8 [H, W, 3] `image`. Return its size, and the outputs for each canvas."""
        size = torch.tensor([image.shape[1], image.shape[0]])
        raw_outputs = [self.run_canvas(letterbox_image(image, canvas), canvas) for canvas in self.plan_canvases(size)]
        return size, raw_outputs

    def run_canvas(self, pixels: Tensor, canvas: Canvas) -> RawOutputs:
        """Run the network on each view of `canvas`, whose letterboxed [1, 3, H, W] image is `pixels`."""
        if self.window.band_pixels:
            outputs = self._run_on_bands(pixels, self.window.band_pixels)
        elif self.window.crop is None:
            outputs = self.run_views(pixels)
        else:
            outputs = self._run_on_crops(pixels, canvas.origins, self.window.crop)
        preds, anchors, *image_maps = outputs
        return RawOutputs(preds, anchors, canvas.origins, canvas.scaled_size, tuple(image_maps))

    def run_views(self, views: Tensor) -> NetworkOutputs:
        """Run the network on the [V, 3, H, W] inputs `views`, and also on their flips if `uses_mirror` is set."""
        return self.network.forward_with_mirror(views) if self.uses_mirror else self.network(views)

    def decode_outputs(self, size: Tensor, raw_outputs: list[RawOutputs]) -> Predictions:
        """Move the anchors of all views in `raw_outputs` into the image, and decode the boxes and scores there."""
        max_coordinates = size.float().repeat(2)
        anchors_by_canvas = [_move_into_image(outputs.anchors, outputs, max_coordinates) for outputs in raw_outputs]
        anchors = torch.cat([canvas_anchors.flatten(0, 1) for canvas_anchors in anchors_by_canvas])
        preds = torch.cat([outputs.preds.flatten(0, 1) for outputs in raw_outputs])
        boxes = self.network.decode_boxes(preds, anchors).clamp(min=0).minimum(max_coordinates)
        scores = self.network.compute_scores(preds)

        # With image maps there is exactly one view, which `assemble` has checked.
        image_maps = []
        for head, values in zip(self.network.image_map_heads, raw_outputs[0].image_maps, strict=True):
            region = _move_into_image(head.locate_image_map(values).region, raw_outputs[0], max_coordinates)
            image_maps.append(ImageMap(values, region.reshape(4)))
        return Predictions(preds, anchors, boxes, scores, tuple(image_maps))

    def decode_tiles(self, size: Tensor, raw_outputs: list[RawOutputs]) -> list[Predictions]:
        """Decode `raw_outputs` into the predictions of each tile. Without tiling, the whole image is the only tile."""
        if not isinstance(self.window, Tiling):
            return [self.decode_outputs(size, raw_outputs)]
        tile_predictions = []
        for canvas_outputs in raw_outputs:
            for index in range(len(canvas_outputs.origins)):
                tile_predictions.append(self.decode_outputs(size, [canvas_outputs.select_view(index)]))
        return tile_predictions

    def postprocess(self, predictions: Predictions, thresholds: Tensor) -> dict[str, Tensor]:
        """Turn the `predictions` of an image or a tile into detections: threshold, select and refine them."""
        scores, labels = predictions.scores.max(-1)
        scores = (scores * _SCORE_STEP_COUNT).round() / _SCORE_STEP_COUNT
        is_in_image = box_sizes(predictions.boxes).amin(-1) > 0
        candidates = ((scores >= thresholds[labels]) & is_in_image).nonzero()[:, 0]
        needed_fields = self.network.decode_fields(self.select.needs, predictions.preds, predictions.anchors)
        kept = self._select_detections(candidates, predictions.boxes, scores, labels, needed_fields)

        # If nothing is kept, the stages get a dummy index: older runtimes crash in some operators on empty input.
        padded_kept = torch.cat([kept, kept.new_zeros(torch.sym_max(1 - kept.shape[0], 0))])
        fields = self._refine_fields(predictions, padded_kept, labels)
        detections = {name: values[: kept.shape[0]] for name, values in fields.items()}
        detections["scores"] = scores[kept]
        detections["labels"] = labels[kept]
        return {name: detections[name] for name in self.output_names}

    def postprocess_tiles(self, size: Tensor, tiles: list[Predictions], thresholds: Tensor) -> dict[str, Tensor]:
        """Post-process the predictions of each of `tiles`, and merge the results into the image's detections."""
        tile_detections = [self.postprocess(predictions, thresholds) for predictions in tiles]
        if not isinstance(self.window, Tiling):
            return tile_detections[0]
        detection_counts = torch.tensor([len(detections["labels"]) for detections in tile_detections])
        tile_indices = torch.arange(len(tiles)).repeat_interleave(detection_counts)
        all_detections = {}
        for name in self.output_names:
            all_detections[name] = torch.cat([detections[name] for detections in tile_detections])
        scaled_sizes, origins = self.plan_tiles(size)
        return self.merge_tiles(size, scaled_sizes[tile_indices], origins[tile_indices], all_detections)

    def merge_tiles(
        self, size: Tensor, scaled_sizes: Tensor, origins: Tensor, detections: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Drop the unreliable, partial and duplicate ones among the concatenated `detections` of all tiles.

        `scaled_sizes` and `origins` are [n, 2], and describe the tile that gave each detection, as in `plan_tiles`.
        """
        assert isinstance(self.window, Tiling)
        tiles_on_canvas = torch.cat([origins, origins + self.window.crop], 1)
        tiles = tiles_on_canvas * (size.float() / scaled_sizes).repeat(1, 2)
        boxes, scores, labels = detections[BOXES], detections["scores"], detections["labels"]
        candidates = self.window.trusts(boxes, tiles, size.float()).nonzero()[:, 0]
        is_fragment = self.window.fragments(
            boxes[candidates], scores[candidates], labels[candidates], tiles[candidates], size.float()
        )
        if is_fragment is not None:
            candidates = candidates[(~is_fragment).nonzero()[:, 0]]
        kept = self._select_detections(candidates, boxes, scores, labels, detections)
        return {name: values[kept] for name, values in detections.items()}

    def _select_detections(
        self, candidates: Tensor, boxes: Tensor, scores: Tensor, labels: Tensor, fields: dict[str, Tensor]
    ) -> Tensor:
        """Run the `select` stage on the rows at the indices `candidates`, and return the indices that it keeps."""
        needed_fields = {name: fields[name][candidates] for name in self.select.needs}
        return candidates[self.select(boxes[candidates], scores[candidates], labels[candidates], **needed_fields)]

    def _refine_fields(self, predictions: Predictions, kept: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Compute the final fields of the `predictions` at the indices `kept`. `labels` has every prediction's."""
        preds, anchors, boxes, class_scores, image_maps = predictions
        fields: dict[str, Tensor] = {}
        for head, head_preds in self.network.split_by_head(preds):
            fields |= head.refine(kept, head_preds, anchors)
        fields[BOXES] = self.select.refine(kept, labels[kept], boxes, class_scores)
        for head, _ in self.network.split_by_head(preds):
            fields |= head.rescore(fields, anchors[kept])
        if image_maps:
            fields |= self._decode_image_maps(image_maps, preds[kept], anchors[kept], fields)
        return fields

    def _decode_image_maps(
        self, image_maps: tuple[ImageMap, ...], preds: Tensor, anchors: Tensor, fields: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Decode the fields that depend on `image_maps`, for the final detections' `preds`, `anchors` and `fields`."""
        decoded_fields: dict[str, Tensor] = {}
        heads = self.network.image_map_heads
        for head, image_map, view_preds in zip(heads, image_maps, self.network.split_by_view(preds), strict=True):
            if not self.uses_mirror:
                decoded_fields |= head.decode_image_map(image_map, view_preds[0], anchors, fields)
                continue
            channel_count = image_map.values.shape[1] // 2
            plain_map = ImageMap(image_map.values[:, :channel_count], image_map.region)
            mirrored_map = ImageMap(image_map.values[:, channel_count:], image_map.region)
            plain_fields = head.decode_image_map(plain_map, view_preds[0], anchors, fields)
            mirrored_fields = head.decode_image_map(mirrored_map, view_preds[1], anchors, fields)
            for name, values in plain_fields.items():
                decoded_fields[name] = (values + mirrored_fields[name]) / 2
        return decoded_fields

    def _run_on_crops(self, pixels: Tensor, origins: Tensor, crop_size: int) -> NetworkOutputs:
        """Run the network, in chunks, on the square crops of [1, 3, H, W] `pixels` at the [V, 2] `origins`."""
        crop_by_origin = pixels[0].unfold(1, crop_size, 1).unfold(2, crop_size, 1).permute(1, 2, 0, 3, 4)
        chunk_outputs = []
        for chunk_origins in origins.split(compute_chunk_size(crop_size)):
            xs, ys = chunk_origins.unbind(1)
            chunk_outputs.append(self.run_views(crop_by_origin[ys, xs]))
        pred_chunks, anchor_chunks, *image_map_chunks = zip(*chunk_outputs, strict=True)
        image_maps = [torch.cat(chunks) for chunks in image_map_chunks]
        return torch.cat(pred_chunks), anchor_chunks[0], *image_maps

    def _run_on_bands(self, pixels: Tensor, band_pixels: int) -> NetworkOutputs:
        """Run a window classifier on horizontal bands of [1, 3, H, W] `pixels`, each of about `band_pixels` pixels.

        No cell depends on pixels beyond its receptive field, so bands that overlap by that much give every cell once.
        """
        receptive_field = self.network.receptive_field or 1
        stride = self.network.levels[0].stride
        height, width = pixels.shape[2:]
        band_step = stride * max(1, band_pixels // (stride * width))
        band_height = band_step - stride + receptive_field
        preds_by_band, anchors_by_band = [], []
        for top in range(0, height - receptive_field + 1, band_step):
            preds, anchors = self.network(pixels[:, :, top : top + band_height])
            preds_by_band.append(preds)
            anchors_by_band.append(anchors + anchors.new_tensor([0, top, 0, top]))
        return torch.cat(preds_by_band, 1), torch.cat(anchors_by_band)


def _move_into_image(boxes: Tensor, outputs: RawOutputs, max_coordinates: Tensor) -> Tensor:
    """Convert [N, 4] `boxes` from pixels of a view to [V, N, 4] in pixels of the image, for each view in `outputs`.

    `max_coordinates` is the image's width, height, width and height.
    """
    boxes_on_canvas = boxes + outputs.origins.float().repeat(1, 2)[:, None]
    return boxes_on_canvas * (max_coordinates / outputs.scaled_size.float().repeat(2))


def _build_window(network: Network, pipeline: Pipeline, registry: Registry) -> Window:
    """Build `predict.window`, and check that it can carry the image maps of `network`."""
    input_size = require_setting(pipeline.model.size, "model.size")
    config = require_setting(pipeline.predict.window, "predict.window")
    wiring = {"network": network.eval(), "input_size": input_size, "input_scale": pipeline.model.scale or 1.0}
    window = registry.build_stage("window", config, Window, **wiring)
    if not network.image_map_heads or isinstance(window, Tiling):
        return window
    is_cropped = window.crop or window.band_pixels
    if is_cropped or len(window(torch.full((2,), input_size))) > 1:
        with config.locate_errors():
            raise UnsupportedWindowError(
                f"{type(network.image_map_heads[0]).__name__} predicts one image map for each network input, and this "
                "window post-processes several crops, bands or scales together. Use a window that gives one input for "
                "an image, or one that post-processes each tile separately."
            )
    return window


def _is_trained_on_flips(pipeline: Pipeline, task: Task, registry: Registry) -> bool:
    """Return whether an augmentation of `pipeline` flips the images of `task` horizontally."""
    configs = pipeline.train.augment or []
    return any(registry.build_stage("augment", config, Augment, task=task, window=None).mirrors for config in configs)
