"""Scanning an image: one decode gives everything that checking, splitting and picking need to know about it."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from muntin.io.image_files import PillowImageFile, apply_orientation, get_orientation
from muntin.io.images import ImageSource, open_image_file, read_image, read_raster
from muntin.io.pixel_mapping import (
    COLOUR_BAND_COUNT,
    Bands,
    LevelRange,
    Levels,
    PixelMapping,
    compute_image_range,
    widen_range,
)
from muntin.io.rasters import Raster
from muntin.utils.errors import MuntinError

THUMBNAIL_SIDE = 16
DEEPLABCUT_VIDEOS_DIRECTORY = "labeled-data"
"""DeepLabCut's directory, in which each subdirectory is named after a video."""

_JPEG_DRAFT_SIZE = (64, 64)
_LOSSLESS_ENCODING = "lossless"
_LOSSLESS_FORMATS = ("PNG", "BMP", "TIFF", "PPM")
_MAX_FAST_PATH_PIXELS = 2**23  # A larger image is converted in strips, which takes less memory.
_ROBOFLOW_NAME = re.compile(r"(.+?)\.rf\.[0-9A-Za-z]{6,}")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


class ImageIdentity(NamedTuple):
    """What `ImageIndex` compares. Runs store it, so its derivation must not change. An empty value is unknown."""

    file_digest: str = ""
    content_digest: str = ""
    """A digest of the pixels, or of a JPEG's compressed data. It does not depend on the file's metadata."""
    encoding_digest: str = ""
    """A digest of the size and the compression settings, which all frames of one camera share."""
    source_digest: str = ""
    """A digest of NAME in Roboflow's `NAME.rf.HASH.jpg`, which all augmented copies of one image share."""
    sequence_digest: str = ""
    """A digest of the file name without its last number."""
    frame_number: int = -1
    """The last number in the file name."""
    thumbnail: bytes = bytes(THUMBNAIL_SIDE**2)
    """The upright image in grey, stretched to a square."""

    def to_key(self) -> str:
        """Serialise the identity as ASCII text without whitespace."""
        return ":".join([*map(str, self[:-1]), b64encode(self.thumbnail).decode()])

    @classmethod
    def from_key(cls, key: str) -> Self:
        """Deserialise the result of `to_key`. Raise `ValueError` if `key` is malformed."""
        file, content, encoding, source, sequence, frame_number, encoded_thumbnail = key.split(":")
        thumbnail = b64decode(encoded_thumbnail)
        if len(thumbnail) != THUMBNAIL_SIDE**2:
            raise ValueError(f"expected a thumbnail of {THUMBNAIL_SIDE**2} bytes, got {len(thumbnail)}")
        return cls(file, content, encoding, source, sequence, int(frame_number), thumbnail)


class ImageRecord(NamedTuple):
    """The result of scanning the first page of an image file."""

    stored_size: tuple[int, int]
    """The width and height before the EXIF orientation is applied."""
    orientation: int
    """The EXIF orientation, 1 to 8."""
    bit_range: LevelRange | None
    """The lowest and highest level, without outliers. None for an 8-bit image."""
    has_pages: bool
    """Whether the file has more than one page."""
    identity: ImageIdentity
    problems: tuple[str, ...] = ()
    """Damage that does not prevent reading. Each text follows the file's name in a message."""
    band_count: int = COLOUR_BAND_COUNT
    """The number of bands, including alpha."""
    has_alpha: bool = False
    default_bands: Bands | None = None
    """The bands that the file declares as its colours, if it has further ones."""
    band_ranges: tuple[LevelRange, ...] = ()
    """The `bit_range` of each band, if there are more than three."""

    @property
    def upright_size(self) -> tuple[int, int]:
        """The width and height after the EXIF orientation is applied."""
        return self.stored_size[::-1] if self.orientation > 4 else self.stored_size

    def has_band_choice(self, bands: Bands | None) -> bool:
        """Test whether the image has more than three bands. Alpha counts as a band only if `bands` is given."""
        is_alpha_ignored = self.has_alpha and not bands
        return self.band_count - is_alpha_ignored > COLOUR_BAND_COUNT

    def get_level_range(self, bands: Bands | None) -> LevelRange | None:
        """Return the range of the levels in `bands`, or `bit_range` if that choice does not apply to the image."""
        if not bands or not self.band_ranges or not self.has_band_choice(bands) or max(bands) > self.band_count:
            return self.bit_range
        ranges = [self.band_ranges[band - 1] for band in bands]
        return min(low for low, _ in ranges), max(high for _, high in ranges)


def scan_image(path: Path) -> ImageRecord:
    """Decode the file at `path` once. A JPEG is decoded at a reduced size, which still detects a truncated file."""
    record, _ = _scan_file(path, keep_raster=False)
    return record


def scan_and_read_image(path: Path) -> tuple[ImageRecord, Raster]:
    """Decode the file at `path` once, at full size. Return its record and its raster."""
    record, raster = _scan_file(path, keep_raster=True)
    assert raster is not None
    return record, raster


def identify_frame(raster: Raster, path: Path) -> ImageIdentity:
    """Return the identity that `raster` would have as a lossless file at `path`, without a file digest."""
    identity, _ = _identify_raster(raster, _LOSSLESS_ENCODING)
    return _add_name_digests(identity, path)


def identify_image(source: ImageSource) -> ImageIdentity:
    """Return the identity of `source`: a file's path or bytes, a Pillow image or an array."""
    if isinstance(source, np.ndarray | Image.Image | bytes):
        identity, _ = _identify_raster(read_raster(source), encoding=None)
        return identity
    return scan_image(Path(source)).identity


def get_identifying_levels(raster: Raster) -> Levels:
    """Return the levels of `raster` that are hashed, which depend on no model: 8-bit RGB where possible."""
    if raster.band_count > COLOUR_BAND_COUNT and raster.default_bands is None:
        return raster.levels
    return raster.to_pixels(PixelMapping()) if raster.levels.dtype == np.uint8 else raster.choose_bands(None)


def render_preview(levels: Levels, level_range: LevelRange | None) -> Levels:
    """Map `levels` to 8 bits by `level_range`, which is None for 8-bit levels. Average more than three bands."""
    if levels.ndim == 3 and levels.shape[2] > COLOUR_BAND_COUNT:
        levels = levels.mean(axis=2, dtype=np.float32)
        level_range = compute_image_range(levels)
    return levels if level_range is None else read_image(levels, widen_range(level_range))


def compute_file_digest(path: Path) -> str:
    """Return the first 16 hex digits of the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return _digest_remaining_bytes(file)


def _scan_file(path: Path, keep_raster: bool) -> tuple[ImageRecord, Raster | None]:
    """Return the record of the file at `path`, and its raster. That may be None unless `keep_raster` is set."""
    raster = None
    bit_range = None
    with open_image_file(path) as image_file:
        stored_size = image_file.stored_size
        problems = tuple(warning.text for warning in image_file.notes)
        image = image_file.image if isinstance(image_file, PillowImageFile) else None
        if isinstance(image, JpegImageFile):
            identity, raster = _scan_jpeg(image, keep_raster)
        elif isinstance(image, PngImageFile) and not keep_raster and _is_plain_png(image):
            identity = _identify_plain_png(image)
        else:
            raster = image_file.read_raster()
            encoding = _LOSSLESS_ENCODING if image_file.format in _LOSSLESS_FORMATS else image_file.format
            identity, bit_range = _identify_raster(raster, encoding)
        orientation = image_file.orientation
        try:
            has_pages = image_file.seek_next_page()
        except MuntinError:  # Only a later page is damaged, and the labels are for the first.
            has_pages = True
        identity = _add_name_digests(identity, path)._replace(file_digest=compute_file_digest(path))
    record = ImageRecord(stored_size, orientation, bit_range, has_pages, identity, problems)
    if raster is not None:
        record = _add_band_statistics(record, raster)
    return record, raster


def _add_band_statistics(record: ImageRecord, raster: Raster) -> ImageRecord:
    """Return `record` with the count and the ranges of the bands of `raster`, if that has more than three."""
    levels = raster.levels if raster.all_bands is None else raster.all_bands
    if levels.ndim == 2 or levels.shape[2] <= COLOUR_BAND_COUNT:
        return record
    band_ranges = () if record.bit_range is None else tuple(map(compute_image_range, np.moveaxis(levels, 2, 0)))
    return record._replace(
        band_count=levels.shape[2],
        has_alpha=raster.all_bands is not None,
        default_bands=raster.default_bands,
        band_ranges=band_ranges,
    )


def _scan_jpeg(image: JpegImageFile, keep_raster: bool) -> tuple[ImageIdentity, Raster | None]:
    """Return the identity of the undecoded `image` and, with `keep_raster`, its raster at full size."""
    assert image.fp is not None
    # Opening reads the header only. The compressed data that follows is the same at every decoding scale.
    content_digest = _digest_remaining_bytes(image.fp)
    encoding_digest = _digest_text(repr((image.size, image.quantization, "progressive" in image.info)))
    if keep_raster:
        raster = read_raster(image)
        thumbnail = _create_thumbnail(Image.fromarray(raster.levels))
    else:
        raster = None
        draft = image.draft("L", _JPEG_DRAFT_SIZE)
        unpadded_box = draft[1] if draft else None
        thumbnail = apply_orientation(_create_thumbnail(image, unpadded_box), get_orientation(image))
    return ImageIdentity("", content_digest, encoding_digest, thumbnail=thumbnail.tobytes()), raster


def _is_plain_png(image: PngImageFile) -> bool:
    """Test whether the undecoded `image` is a small, opaque, 8-bit still in grey or RGB. This may decode it."""
    is_8_bit = bool(image.tile) and image.tile[0].args in ("L", "RGB")
    if not is_8_bit or image.is_animated or image.width * image.height > _MAX_FAST_PATH_PIXELS:
        return False
    image.load()  # The transparency chunk may follow the pixel data.
    return not image.has_transparency_data


def _identify_plain_png(image: PngImageFile) -> ImageIdentity:
    """Return the same identity as `_identify_raster`, without copying `image` into an RGB array and back."""
    upright_image = apply_orientation(image, get_orientation(image))
    width, height = upright_image.size
    shape = (height, width, COLOUR_BAND_COUNT)
    digest = sha256(repr(shape).encode())
    rgb_image = upright_image if upright_image.mode == "RGB" else upright_image.convert("RGB")
    digest.update(rgb_image.tobytes())
    return ImageIdentity(
        content_digest=digest.hexdigest()[:16],
        encoding_digest=_digest_encoding(shape, 1, _LOSSLESS_ENCODING),
        thumbnail=_create_thumbnail(upright_image).tobytes(),
    )


def _identify_raster(raster: Raster, encoding: str | None) -> tuple[ImageIdentity, LevelRange | None]:
    """Return the identity of `raster`, and the range of its levels if they have more than 8 bits.

    `encoding` names the file's compression, and is None for an image in memory.
    """
    levels = get_identifying_levels(raster)
    bit_range = None if levels.dtype == np.uint8 else compute_image_range(levels)
    digest = sha256(repr(levels.shape).encode())
    digest.update(np.ascontiguousarray(levels, levels.dtype.newbyteorder("<")).data)
    preview = Image.fromarray(render_preview(levels, bit_range))
    identity = ImageIdentity(
        content_digest=digest.hexdigest()[:16],
        encoding_digest=_digest_encoding(levels.shape, levels.itemsize, encoding) if encoding else "",
        thumbnail=_create_thumbnail(preview).tobytes(),
    )
    return identity, bit_range


def _create_thumbnail(image: Image.Image, box: tuple[float, float, float, float] | None = None) -> Image.Image:
    """Resize `image` to a grey square. `box` excludes the padding of a JPEG that was decoded at a reduced size."""
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return image.convert("L").resize(size, Image.Resampling.BILINEAR, box, reducing_gap=8)


def _add_name_digests(identity: ImageIdentity, path: Path) -> ImageIdentity:
    """Return `identity` with the source digest, sequence digest and frame number that the name of `path` gives."""
    name = path.stem
    source_digest = ""
    roboflow_match = _ROBOFLOW_NAME.fullmatch(name)
    if roboflow_match:
        name = roboflow_match[1]
        source_digest = _digest_text(name)
    frame_number = -1
    number_match = _LAST_NUMBER.fullmatch(name)
    if number_match:
        name = f"{number_match[1]}#{number_match[3]}"
        frame_number = int(number_match[2])
    if path.parts[-3:-2] == (DEEPLABCUT_VIDEOS_DIRECTORY,):  # Every video's frames have the same names there.
        name = f"{path.parent.name}/{name}"
    return identity._replace(source_digest=source_digest, sequence_digest=_digest_text(name), frame_number=frame_number)


def _digest_encoding(shape: tuple[int, ...], bytes_per_level: int, encoding: str) -> str:
    return _digest_text(repr((shape, bytes_per_level, encoding)))


def _digest_remaining_bytes(file: IO[bytes]) -> str:
    return sha256(file.read()).hexdigest()[:16]


def _digest_text(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
