"""Arrays of several bands, and their encoding as TIFF files."""

from io import BytesIO

import numpy as np
import tifffile

RGB = np.random.default_rng(0).integers(256, size=(18, 32, 3), dtype=np.uint8)
BANDS = np.random.default_rng(1).integers(256, size=(18, 32, 8), dtype=np.uint8)
INFRARED = np.random.default_rng(2).integers(40, 120, (18, 32), dtype=np.uint8)


def encode_tiff(levels, planar=False, **options):
    """Return a TIFF file of [H, W] or [H, W, C] `levels`. `options` are those of `tifffile.imwrite`."""
    options.setdefault("photometric", "rgb" if levels.shape[2:] == (3,) else "minisblack")
    if levels.ndim == 3:
        options["planarconfig"] = "separate" if planar else "contig"
    content = BytesIO()
    tifffile.imwrite(content, np.moveaxis(levels, 2, 0) if planar else levels, **options)
    return content.getvalue()


def encode_five_bands(mask):
    """Return a TIFF file whose band N is 100 N within `mask`, and -100 N elsewhere."""
    levels = np.where(mask, 100, -100)[..., None] * np.arange(1, 6)
    return encode_tiff(levels.astype(np.int16), planar=True)


def expand_grey(grey):
    """Repeat the [H, W] levels `grey` as three bands."""
    return np.dstack([grey] * 3)
