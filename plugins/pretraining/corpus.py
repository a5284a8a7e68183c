"""The whole corpus in device memory, and the augmented batches that are sampled from it there."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from muntin_plugins.coco_classes import COCO_CLASSES
from pretraining.features import FEATURE_CHANNELS, FEATURE_SIZE, FeatureTeacher
from pretraining.pack import MANIFEST, MAX_CLASSES, SOURCE_SIZE

INPUT_SIZE = 288
MAX_OBJECTS = 128
CLASS_COUNTS = [len(COCO_CLASSES), *(len(entry["classes"]) for entry in MANIFEST["sets"])]
_PADDING = 114
_COCO_FRACTION = 0.6
_SET_SIZE_EXPONENT = 0.7
_TRUNCATED_FRACTION = 0.12
_GREY_FRACTION = 0.06
_MIN_VISIBLE_SIDE = 2.5
_MIN_VISIBLE_FRACTION = 0.2

type _UniformSampler = Callable[..., Tensor]
"""A function of (low, high, *shape) that returns uniform random values [B, *shape]."""


class PretrainingBatch(NamedTuple):
    """B augmented samples, with their objects padded to `MAX_OBJECTS`."""

    images: Tensor
    """[B, 3, INPUT_SIZE, INPUT_SIZE], from 0 to 1."""
    features: Tensor
    """[B, FEATURE_CHANNELS, H, W] at stride 16: unit vectors, or zero on the padding."""
    boxes: Tensor
    labels: Tensor
    is_real: Tensor
    """[B, MAX_OBJECTS]: false for padding."""
    set_indices: Tensor
    is_truncated: Tensor
    """[B]: whether the sample skips the stride-32 level."""


def decode_shard(shard_path: Path, cache_directory: Path) -> Path:
    """Write the shard's padded pixels and boxes into `cache_directory`, unless they are there. Return their stem."""
    stem = cache_directory / shard_path.stem
    if stem.with_suffix(".npz").exists():
        return stem
    shard = dict(np.load(shard_path))
    is_excluded = np.load(shard_path.with_name(shard_path.name.replace("shard", "excluded")).with_suffix(".npy"))
    rows = np.flatnonzero(~is_excluded)
    images = np.full((len(rows), SOURCE_SIZE, SOURCE_SIZE, 3), _PADDING, np.uint8)
    sizes = np.zeros((len(rows), 2), np.float32)
    boxes = np.zeros((len(rows), MAX_OBJECTS, 5), np.float32)
    for index, row in enumerate(rows):
        content = shard["contents"][slice(*shard["content_offsets"][row : row + 2])]
        image = Image.open(io.BytesIO(content.tobytes())).convert("RGB")
        images[index, : image.height, : image.width] = np.asarray(image)
        sizes[index] = image.size
        fractions = shard["boxes"][slice(*shard["box_offsets"][row : row + 2])][:MAX_OBJECTS]
        boxes[index, : len(fractions)] = fractions * [1, *image.size, *image.size]
    stretches = shard["aspect_corrections"][rows, None] ** np.array([0.5, -0.5], np.float32)
    np.save(stem.with_suffix(".npy"), images)
    partial_path = stem.with_suffix(".partial.npz")
    np.savez(partial_path, sizes=sizes, boxes=boxes, stretches=stretches, set_indices=shard["set_indices"][rows])
    partial_path.rename(stem.with_suffix(".npz"))
    return stem


class Corpus:
    """Storage for up to `capacity` images. Its tensors are never reallocated, so a CUDA graph can sample them."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.image_count = 0
        with device:
            self._images = torch.zeros(capacity, SOURCE_SIZE, SOURCE_SIZE, 3, dtype=torch.uint8)
            self._features = torch.zeros(capacity, FEATURE_SIZE, FEATURE_SIZE, FEATURE_CHANNELS, dtype=torch.float16)
            self._labels = {
                "sizes": torch.zeros(capacity, 2),
                "stretches": torch.zeros(capacity, 2),
                "boxes": torch.zeros(capacity, MAX_OBJECTS, 5),
                "set_indices": torch.zeros(capacity, dtype=torch.int64),
            }
            self._indices_by_set = torch.zeros(capacity, dtype=torch.int64)
            self._set_sizes = torch.zeros(len(CLASS_COUNTS), dtype=torch.int64)
            self._cumulative_probabilities = torch.zeros(len(CLASS_COUNTS))
            has_class = torch.arange(MAX_CLASSES) < torch.tensor(CLASS_COUNTS)[:, None]
            self.class_masks = torch.where(has_class, 0.0, -1e4)
            """[sets, MAX_CLASSES]: added to the logits, it hides the classes that a set lacks."""

    def add_shard(self, stem: Path, teacher: FeatureTeacher) -> None:
        """Add the images that `decode_shard` wrote at `stem`, with the features of `teacher`."""
        images = torch.from_numpy(np.load(stem.with_suffix(".npy"), mmap_mode="c"))
        rows = slice(self.image_count, self.image_count + len(images))
        self.image_count = rows.stop
        self._images[rows] = images
        self._features[rows] = teacher.compute_features(self._images[rows])
        for name, values in np.load(stem.with_suffix(".npz")).items():
            self._labels[name][rows] = torch.from_numpy(values)

        set_indices = self._labels["set_indices"][: self.image_count]
        self._indices_by_set[: self.image_count] = set_indices.argsort(stable=True)
        self._set_sizes.copy_(set_indices.bincount(minlength=len(CLASS_COUNTS)))
        weights = self._set_sizes.float() ** _SET_SIZE_EXPONENT
        weights[0] = weights[1:].sum().clamp(min=1) * _COCO_FRACTION / (1 - _COCO_FRACTION) * (weights[0] > 0)
        cumulative_weights = weights.cumsum(0)
        self._cumulative_probabilities.copy_(cumulative_weights / cumulative_weights[-1])

    def sample_batch(self, batch_size: int, mosaic_fraction: Tensor) -> PretrainingBatch:
        """Return `batch_size` augmented samples, each of one dataset.

        A sample is a mosaic of four images with the probability `mosaic_fraction`, and otherwise a single image.
        """

        def draw_uniform(low: float, high: float, *shape: int) -> Tensor:
            return torch.rand(batch_size, *shape, device=mosaic_fraction.device) * (high - low) + low

        set_indices, image_indices = self._sample_images(draw_uniform)
        layout = self._sample_layout(image_indices, mosaic_fraction, draw_uniform)
        pixels, is_inside = layout.warp_sources(self._images, INPUT_SIZE)
        pixels = _jitter_colours(pixels, draw_uniform).where(is_inside, _PADDING)
        features, has_features = layout.warp_sources(self._features, INPUT_SIZE // 16)
        features = functional.normalize(features, dim=-1) * has_features

        objects = self._labels["boxes"][image_indices]
        boxes, is_visible = layout.transform_boxes(objects[..., 1:])
        is_real, object_indices = is_visible.flatten(1).float().topk(MAX_OBJECTS)
        return PretrainingBatch(
            images=(pixels / 255).permute(0, 3, 1, 2),
            features=features.permute(0, 3, 1, 2),
            boxes=boxes.flatten(1, 2).take_along_dim(object_indices[..., None], 1),
            labels=objects[..., 0].flatten(1).gather(1, object_indices).long(),
            is_real=is_real.bool(),
            set_indices=set_indices,
            is_truncated=draw_uniform(0, 1) < _TRUNCATED_FRACTION,
        )

    def _sample_images(self, draw_uniform: _UniformSampler) -> tuple[Tensor, Tensor]:
        """Return the [B] dataset index of each sample, and the [B, 4] indices of four random images of it."""
        set_indices = (draw_uniform(0, 0.999999, 1) >= self._cumulative_probabilities).sum(1)
        set_sizes = self._set_sizes[set_indices, None]
        set_starts = self._set_sizes.cumsum(0)[set_indices, None] - set_sizes
        offsets = (draw_uniform(0, 1, 4) * set_sizes).long().minimum(set_sizes - 1)
        return set_indices, self._indices_by_set[set_starts + offsets]

    def _sample_layout(
        self, image_indices: Tensor, mosaic_fraction: Tensor, draw_uniform: _UniformSampler
    ) -> _MosaicLayout:
        """Scale, position and flip each of [B, 4] `image_indices` at random, within its quadrant."""
        is_mosaic = draw_uniform(0, 1, 1, 1) < mosaic_fraction
        centres = torch.where(is_mosaic, (draw_uniform(0.3, 0.7, 1, 2) * INPUT_SIZE).round(), INPUT_SIZE)
        quadrants = torch.arange(4, device=image_indices.device)
        starts_at_centre = torch.stack([quadrants % 2, quadrants // 2], -1).bool()
        quadrant_starts = torch.where(starts_at_centre, centres, 0.0)
        quadrant_ends = torch.where(starts_at_centre, INPUT_SIZE, centres)

        log_zooms = torch.where(is_mosaic, draw_uniform(-0.5, 0.3, 4, 1), draw_uniform(-0.1, 0.55, 4, 1))
        scales = (log_zooms + draw_uniform(-0.12, 0.12, 4, 2)).exp() * self._labels["stretches"][image_indices]
        sizes = self._labels["sizes"][image_indices]
        extents = sizes * scales
        origins = quadrant_starts + (quadrant_ends - quadrant_starts - extents) * draw_uniform(-0.05, 1.05, 4, 2)
        is_flipped = functional.pad(draw_uniform(0, 1, 4, 1) < 0.5, (0, 1))
        origins = torch.where(is_flipped, origins + extents, origins)
        scales = torch.where(is_flipped, -scales, scales)
        return _MosaicLayout(image_indices, sizes, centres, quadrant_starts, quadrant_ends, origins, scales)


def _jitter_colours(pixels: Tensor, draw_uniform: _UniformSampler) -> Tensor:
    """Change the saturation, channel gains and brightness of each of [B, H, W, 3] `pixels`, from 0 to 255."""
    saturations = draw_uniform(0.5, 1.5, 1, 1, 1) * (draw_uniform(0, 1, 1, 1, 1) > _GREY_FRACTION)
    gains = (draw_uniform(-0.35, 0.3, 1, 1, 1) + draw_uniform(-0.08, 0.08, 1, 1, 3)).exp()
    pixels = torch.lerp(pixels.mean(-1, keepdim=True), pixels, saturations) * gains
    return (pixels + draw_uniform(-20, 20, 1, 1, 1)).clamp(0, 255)


class _MosaicLayout(NamedTuple):
    """The position of each quadrant's image in its sample. Unless noted, a tensor is [B, 4, 2], in (x, y) order."""

    image_indices: Tensor
    """[B, 4]."""
    sizes: Tensor
    centres: Tensor
    """[B, 1, 2]: where the quadrants meet. Without mosaic it is the far corner, so the first fills the sample."""
    quadrant_starts: Tensor
    quadrant_ends: Tensor
    origins: Tensor
    scales: Tensor
    """An image's pixel p lies at origin + p * scale. A negative scale flips the image."""

    def transform_boxes(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Map [B, 4, n, 4] `boxes` into the sample, clipped to their quadrants. Also return which stay visible."""
        corners = boxes.unflatten(-1, (2, 2)) * self.scales[:, :, None, None] + self.origins[:, :, None, None]
        top_lefts = corners.amin(-2)
        bottom_rights = corners.amax(-2)
        bounds = (self.quadrant_starts[:, :, None], self.quadrant_ends[:, :, None])
        clipped_top_lefts = top_lefts.clamp(*bounds)
        clipped_bottom_rights = bottom_rights.clamp(*bounds)
        visible_sizes = clipped_bottom_rights - clipped_top_lefts
        has_min_area = visible_sizes.prod(-1) > _MIN_VISIBLE_FRACTION * (bottom_rights - top_lefts).prod(-1)
        is_visible = has_min_area & (visible_sizes.amin(-1) > _MIN_VISIBLE_SIDE)
        return torch.cat([clipped_top_lefts, clipped_bottom_rights], -1), is_visible

    def warp_sources(self, sources: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Sample [n, S, S, C] `sources` bilinearly into [B, size, size, C]. Also return which cells show an image."""
        cell_centres = (torch.arange(size, device=sources.device) + 0.5) * (INPUT_SIZE / size)
        xs = cell_centres[None, None, :]
        ys = cell_centres[None, :, None]
        quadrants = (xs >= self.centres[..., :1]).long() + 2 * (ys >= self.centres[..., 1:]).long()
        sample_indices = torch.arange(len(quadrants), device=sources.device)[:, None, None]
        source_size = sources.shape[1]
        is_inside = torch.ones_like(quadrants, dtype=torch.bool)
        neighbours = []
        for dimension, positions in enumerate((xs, ys)):
            index = (sample_indices, quadrants, dimension)
            source_pixels = (positions - self.origins[index]) / self.scales[index]
            is_inside = is_inside & (source_pixels >= 0) & (source_pixels < self.sizes[index])
            cells = (source_pixels * (source_size / SOURCE_SIZE) - 0.5).clamp(0, source_size - 1.001)
            neighbours.append((cells.long(), (cells - cells.floor())[..., None]))
        (left, x_weights), (top, y_weights) = neighbours
        image_indices = self.image_indices[sample_indices, quadrants]

        def interpolate_row(row: Tensor) -> Tensor:
            left_values = sources[image_indices, row, left].float()
            right_values = sources[image_indices, row, left + 1].float()
            return torch.lerp(left_values, right_values, x_weights)

        return torch.lerp(interpolate_row(top), interpolate_row(top + 1), y_weights), is_inside[..., None]
