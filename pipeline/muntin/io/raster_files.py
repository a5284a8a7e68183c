"""Writing a raster without loss of depth or bands."""

from pathlib import Path

import numpy as np

from muntin.io.png import write_png
from muntin.io.rasters import Raster


def choose_suffix(raster: Raster) -> str:
    """Return `.png`, which every labelling tool opens, if that format can hold `raster`, or else `.tif`."""
    fits_png = raster.levels.dtype in (np.uint8, np.uint16) and raster.band_count in (1, 3)
    return ".png" if fits_png and raster.alpha is None else ".tif"


def write_raster(raster: Raster, path: Path) -> None:
    """Write `raster` to `path`, in the format of `choose_suffix`."""
    if choose_suffix(raster) == ".png":
        write_png(raster.levels, path)
        return
    import tifffile

    levels = raster.levels if raster.all_bands is None else raster.all_bands
    is_rgb = raster.default_bands is not None or raster.band_count == 3
    extra_samples = ["unspecified"] * (raster.band_count - (3 if is_rgb else 1))
    if raster.all_bands is not None:
        extra_samples.append("unassalpha")
    tifffile.imwrite(
        path,
        levels,
        photometric="rgb" if is_rgb else "minisblack",
        planarconfig="contig" if levels.ndim == 3 else None,
        extrasamples=extra_samples,
        compression="zlib",
        metadata=None,
    )
