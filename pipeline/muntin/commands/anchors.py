"""`muntin anchors`: fitting, listing and drawing anchors."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muntin.commands.options import LabelFormatName, Overwrite
from muntin.utils.arguments import reject_unused_options
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError, report_missing_extra
from muntin.utils.types import PathLike

if TYPE_CHECKING:
    from numpy.typing import NDArray


@report_missing_extra("muntin anchors")
def anchors(
    image_size: tuple[int, int] | None = None,
    sizes: Sequence[float] = (),
    ratios: Sequence[float] = (),
    *,
    fit: PathLike | None = None,
    pipeline: PathLike | None = None,
    format: LabelFormatName = None,
    at: tuple[int, int] | None = None,
    draw: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: Overwrite = False,
) -> dict[str, Any]:
    """Fit anchors to labels, or count, list and draw the multibox anchors of an image.

    Args:
        image_size: Width and height, such as 728x561.
        sizes: Fractions of the image's height, such as 0.75,0.5,0.25.
        ratios: Widths over heights, such as 1,2,0.5.
        fit: Labels to propose sizes and ratios for.
        pipeline: The pipeline whose anchors are fitted. By default SSD's.
        at: The pixel whose anchors are listed and drawn, such as 250,250.
        draw: An image to draw on, or a new file for a drawing on grey.
        out: Where the drawing on an image goes. By default NAME-anchors.png.
    """
    from muntin.data.reading.loading import load_labels
    from muntin.model.anchor_fitting import compute_pixel_anchors, fit_anchors

    if fit is not None:
        reject_unused_options(
            "with --fit",
            image_size=image_size,
            sizes=sizes,
            ratios=ratios,
            at=at,
            draw=draw,
            out=out,
            overwrite=overwrite,
        )
        return fit_anchors(load_labels(fit, format, pipeline), pipeline)
    reject_unused_options("without --fit", pipeline=pipeline, format=format)
    if draw is None:
        reject_unused_options("without --draw", out=out, overwrite=overwrite)
    if image_size is None:
        raise InvalidArgumentError("Pass --fit DATA, or --image-size, --sizes and --ratios.", parameter="image_size")
    _check_positive_values(image_size=image_size, sizes=sizes, ratios=ratios)
    width, height = image_size
    x, y = at or (width // 2, height // 2)
    if not (0 <= x < width and 0 <= y < height):
        raise InvalidArgumentError(f"--at must be inside the {width}x{height} image, got {x},{y}.", parameter="at")

    boxes = compute_pixel_anchors(x, y, image_size, sizes, ratios)
    if draw is not None:
        _draw_anchors(boxes, image_size, Path(draw), out, overwrite)
    result: dict[str, Any] = {"count": width * height * len(boxes)}
    if at:
        result["boxes"] = boxes.astype(float).round(4).tolist()
    return result


def _check_positive_values(**options: Sequence[float]) -> None:
    """Raise unless each of `options` holds at least one number, and only finite numbers above 0."""
    for parameter, values in options.items():
        if not values or not all(0 < value < math.inf for value in values):
            flag = parameter.replace("_", "-")
            message = f"--{flag} needs at least one number, and all must be finite and above 0, got {list(values)}."
            raise InvalidArgumentError(message, parameter=parameter)


def _draw_anchors(
    boxes: NDArray[Any], image_size: tuple[int, int], image_path: Path, out: PathLike | None, overwrite: bool
) -> None:
    """Draw the [A, 4] `boxes` of an image of `image_size` (width, height), and write the drawing.

    It is drawn on `image_path` and written to `out`. If `out` is None and `image_path` does not exist, it is drawn on
    grey and written to `image_path`.
    """
    import numpy as np

    from muntin.data import PADDING
    from muntin.io.files import open_new_file
    from muntin.io.images import read_image
    from muntin.io.output_paths import check_output_file
    from muntin.structures.drawing import draw_objects

    image_width, image_height = image_size
    captions = []
    for width, height in (boxes[:, 2:] - boxes[:, :2]).tolist():
        captions.append(f"s={(width * height) ** 0.5 / image_height:.3g}, r={width / height:.3g}")
    if out is not None or image_path.exists():
        pixels = read_image(image_path)
        output_path = Path(out or f"{image_path.stem}-anchors.png")
        check_output_file(output_path, overwrite=overwrite, inputs=[image_path])
        scales = np.divide(pixels.shape[1::-1], image_size, dtype=np.float32)
        boxes = boxes * np.tile(scales, 2)
    else:
        reject_unused_options("when --draw names a new file", overwrite=overwrite)
        pixels = np.full((image_height, image_width, 3), PADDING, np.uint8)
        output_path = image_path
    image_format = "JPEG" if output_path.suffix.lower() in (".jpg", ".jpeg") else "PNG"
    with open_new_file(output_path, overwrite) as file:
        draw_objects(pixels, boxes, captions, range(len(boxes))).save(file, image_format)
    log_message(f"Wrote {output_path}.")
