"""The `verify` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from muntin.commands.options import ModelFile, RunPath
from muntin.utils.errors import InvalidArgumentError, report_missing_extra
from muntin.utils.types import PathLike

if TYPE_CHECKING:
    from muntin.onnx_export.parity import Parity


@report_missing_extra("muntin verify")
def verify(run: RunPath, model: ModelFile, *images: PathLike) -> "Parity":
    """Check that an exported file gives the detections of its run in PyTorch, and fail if not.

    Args:
        images: Images, and directories of them.
    """
    from muntin.config.resolver import Override
    from muntin.inference.model import Model
    from muntin.inference.model_file import read_model_file
    from muntin.io.images import Pixels, find_images
    from muntin.io.stacks import read_pages
    from muntin.model.run import Run
    from muntin.onnx_export.parity import verify_detector

    if not images:
        raise InvalidArgumentError("Name at least one image or directory to verify on.", parameter="images")
    content = read_model_file(Path(model))
    # The file may have been exported with another window or threshold than the run's own.
    predict_settings = Model(content, str(model)).metadata.predict
    detector, _ = Run(run).load_detector([Override(("predict",), predict_settings, f"{model} (metadata)")])

    def read_named_pages() -> Iterator[tuple[str, Pixels]]:
        for path in find_images(images):
            for page in read_pages(path, detector.task.pixel_mapping):
                name = str(path) if page.number is None else f"{path}, page {page.number}"
                yield name, page.pixels

    return verify_detector(detector, content, str(model), read_named_pages())
