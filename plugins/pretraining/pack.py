"""Pack the images that corpus.json lists into shards of small WebP files and their boxes.

    python -m pretraining.pack CLONES_DIRECTORY CORPUS_DIRECTORY coco
    python -m pretraining.pack CLONES_DIRECTORY CORPUS_DIRECTORY sets

The two parts can run at the same time.
"""

import argparse
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pretraining.sources import SourceImage, read_coco_images, read_set_images

MANIFEST = json.loads(Path(__file__).with_name("corpus.json").read_text())
SOURCE_SIZE = 256
MAX_CLASSES = 80
_MIN_OBJECT_SIDE = 18
_MIN_VISIBLE_FRACTION = 0.2
_THUMBNAIL_SIZE = (32, 32)
_SHARD_BYTES = 28_000_000
_WEBP_QUALITY = 60


class PackedImage(NamedTuple):
    """A `SourceImage` at no more than `SOURCE_SIZE` pixels a side, encoded as WebP."""

    set_index: int
    """0 for COCO, and from 1 on the manifest's `sets`."""
    content: NDArray[np.uint8]
    boxes: NDArray[np.float32]
    aspect_correction: float
    thumbnail: NDArray[np.uint8]
    """Of the whole source image, for the duplicate check."""


def pack_image(source: SourceImage, set_index: int) -> PackedImage:
    """Shrink `source` to SOURCE_SIZE. Outside COCO, crop it instead where its objects would become too small."""
    image = Image.open(io.BytesIO(source.content))
    size = np.array(image.size)
    corners = source.boxes[:, 1:]
    object_sizes = (corners[:, 2:] - corners[:, :2]).clip(0) * size
    median_side = max(1, np.median(np.sqrt(object_sizes.prod(1))))
    min_scale = _MIN_OBJECT_SIDE / median_side if set_index else 0
    scale = min(1, max(SOURCE_SIZE / size.max(), min_scale))

    crop_extent = np.minimum(1, SOURCE_SIZE / (scale * size))
    crop_centre = corners[len(corners) // 2].reshape(2, 2).mean(0)
    crop_origin = (crop_centre - crop_extent / 2).clip(0, 1 - crop_extent)
    output_size = np.maximum(1, (crop_extent * size * scale).round().astype(int)).tolist()
    image.draft("RGB", (size * scale).astype(int).tolist())
    rgb_image = image.convert("RGB")
    region = np.r_[crop_origin * image.size, np.minimum(1, crop_origin + crop_extent) * image.size].tolist()
    buffer = io.BytesIO()
    resized_image = rgb_image.resize(output_size, Image.Resampling.BICUBIC, region)
    resized_image.save(buffer, "WEBP", quality=_WEBP_QUALITY, method=2)
    content = np.frombuffer(buffer.getvalue(), np.uint8)

    shifted = (corners - np.tile(crop_origin, 2)) / np.tile(crop_extent, 2)
    clipped = shifted.clip(0, 1)
    visible_areas = (clipped[:, 2:] - clipped[:, :2]).prod(1)
    is_visible = visible_areas > _MIN_VISIBLE_FRACTION * (shifted[:, 2:] - shifted[:, :2]).prod(1)
    labels = source.boxes[:, 0]
    boxes = np.column_stack([labels, clipped])[is_visible & (labels < MAX_CLASSES)].astype(np.float32)
    thumbnail = np.asarray(rgb_image.convert("L").resize(_THUMBNAIL_SIZE, Image.Resampling.BILINEAR))
    return PackedImage(set_index, content, boxes, source.aspect_correction, thumbnail)


def write_shard(corpus_directory: Path, name: str, images: list[PackedImage]) -> None:
    """Write `images` to shard-NAME.npz, and their thumbnails to thumbnails-NAME.npy."""
    set_indices, contents, boxes, aspect_corrections, thumbnails = zip(*images, strict=True)
    np.savez(
        corpus_directory / f"shard-{name}.npz",
        set_indices=np.array(set_indices),
        aspect_corrections=np.array(aspect_corrections, np.float32),
        contents=np.concatenate(contents),
        content_offsets=np.cumsum([0, *map(len, contents)]),
        boxes=np.concatenate(boxes),
        box_offsets=np.cumsum([0, *map(len, boxes)]),
    )
    np.save(corpus_directory / f"thumbnails-{name}.npy", np.stack(thumbnails))


def pack_sets(sources: dict[int, Iterable[SourceImage]], corpus_directory: Path, part: str) -> None:
    """Write `sources`, keyed by set index, as shards of `part`. Skip images that have no box or are unreadable."""
    shard_images: list[PackedImage] = []
    byte_count = shard_index = 0
    for set_index, source_images in sources.items():
        packed_count = skipped_count = 0
        for source in source_images:
            try:
                packed = pack_image(source, set_index) if len(source.boxes) else None
            except OSError, ValueError:
                packed = None
            if packed is None:
                skipped_count += 1
                continue
            if byte_count >= _SHARD_BYTES:
                write_shard(corpus_directory, f"{part}-{shard_index:02}", shard_images)
                shard_images = []
                byte_count = 0
                shard_index += 1
            shard_images.append(packed)
            packed_count += 1
            byte_count += packed.content.nbytes + packed.boxes.nbytes
        print(f"Set {set_index}: packed {packed_count} images, skipped {skipped_count}.", flush=True)
    write_shard(corpus_directory, f"{part}-{shard_index:02}", shard_images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones_directory", type=Path)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("part", choices=["coco", "sets"])
    options = parser.parse_args()
    options.corpus_directory.mkdir(parents=True, exist_ok=True)
    sources: dict[int, Any]
    if options.part == "coco":
        sources = {0: read_coco_images(options.clones_directory, MANIFEST["coco"])}
    else:
        entries = enumerate(MANIFEST["sets"], 1)
        sources = {index: read_set_images(options.clones_directory, entry) for index, entry in entries}
    pack_sets(sources, options.corpus_directory, options.part)


if __name__ == "__main__":
    main()
