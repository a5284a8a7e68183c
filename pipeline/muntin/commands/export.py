"""The `export` command."""

from pathlib import Path
from typing import TYPE_CHECKING

from muntin.commands.options import Overwrite, RunPath
from muntin.utils.arguments import reject_unused_options
from muntin.utils.errors import report_missing_extra
from muntin.utils.types import Overrides, PathLike

if TYPE_CHECKING:
    from muntin.onnx_export.parity import Parity

_DEFAULT_MAX_AP_LOSS = 0.01
_DEFAULT_MAX_ERROR_GROWTH = 0.05


@report_missing_extra("muntin export")
def export(
    run: RunPath,
    *,
    out: PathLike,
    overwrite: Overwrite = False,
    window: str | None = None,
    set: Overrides = (),
    int8: bool = False,
    fastest: bool = False,
    max_ap_loss: float = _DEFAULT_MAX_AP_LOSS,
    max_error_growth: float = _DEFAULT_MAX_ERROR_GROWTH,
    data: PathLike | None = None,
    network_only: bool = False,
    embed_record: bool = False,
) -> "Parity":
    """Write a run as one ONNX file, if onnxruntime agrees with PyTorch.

    Args:
        out: The .onnx file to write.
        window: Another window stage than the run's own.
        set: Override a key of the predict section, as KEY=VALUE. May be repeated.
        int8: Quantise the network, and write the file only if it stays accurate.
        fastest: Try smaller inputs and INT8, and write the fastest file that stays accurate.
        max_ap_loss: The most AP, F1 or other score that INT8 or --fastest may lose.
        max_error_growth: The fraction by which they may raise the mean error of points, angles and other fields.
        data: Labels to choose the thresholds and measure accuracy on, without their test split and the images that the
            run trained on. By default the run's validation images.
        network_only: Write only the network, with a dynamic batch axis.
        embed_record: Put the record of training images into the file, so that `eval` can leave them out anywhere.
            Whoever has the file can then test whether a photo was among them.
    """
    from muntin.config.resolver import Override, parse_overrides
    from muntin.model.run import Run
    from muntin.onnx_export.bounds import AccuracyBounds
    from muntin.onnx_export.layouts import DETECTOR_LAYOUT, NETWORK_LAYOUT
    from muntin.onnx_export.options import ExportOptions
    from muntin.onnx_export.run_export import export_run

    if fastest:
        reject_unused_options(
            "with --fastest, which chooses the input size and the precision", int8=int8, network_only=network_only
        )
    elif not int8:
        reject_unused_options(
            "without --int8 or --fastest",
            max_ap_loss=max_ap_loss != _DEFAULT_MAX_AP_LOSS,
            max_error_growth=max_error_growth != _DEFAULT_MAX_ERROR_GROWTH,
        )
    if network_only:
        reject_unused_options("with --network-only, whose file cannot be evaluated", embed_record=embed_record)
    if network_only and not int8:  # With --int8 they define the detections on which its loss is measured.
        reject_unused_options("with --network-only, which leaves out the `predict` section", window=window, set=set)
    overrides = parse_overrides(set)
    if window is not None:
        overrides.insert(0, Override(("predict", "window", "use"), window, f"--window {window}"))
    options = ExportOptions(
        overrides=overrides,
        layout=NETWORK_LAYOUT if network_only else DETECTOR_LAYOUT,
        optimisation="fastest" if fastest else "int8" if int8 else None,
        bounds=AccuracyBounds(max_ap_loss, max_error_growth),
        data=data,
        embed_record=embed_record,
    )
    return export_run(Run(run), Path(out), options, overwrite)
