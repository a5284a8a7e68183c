"""Writing a table of detections, from local threads or from a Ray cluster."""

import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from muntin.inference.arguments import check_min_score
from muntin.inference.batch_rows import FileRows, predict_file
from muntin.inference.errors import FailedInputsError
from muntin.inference.loop import run_inference
from muntin.inference.model import Model, load, load_parallel_model
from muntin.inference.model_file import read_model_file
from muntin.inference.session import resolve_thread_count
from muntin.io.files import open_new_file
from muntin.io.images import find_images
from muntin.io.output_paths import check_output_file
from muntin.utils.console import create_progress_bar, log_message
from muntin.utils.errors import InvalidArgumentError, report_missing_extra
from muntin.utils.types import PathLike

_MAX_LISTED_ERRORS = 20
_FILES_PER_ROW_GROUP = 256


@dataclass(frozen=True, kw_only=True)
class BatchJob:
    """How to predict in `muntin batch`. The fields are its parameters."""

    model_path: PathLike
    min_score: float | None
    workers: int | None
    provider: str
    address: str | None

    def write_table(self, inputs: Sequence[PathLike], output_path: Path, overwrite: bool) -> None:
        """Predict on the images in `inputs`, and write their rows to `output_path`, a .jsonl or .parquet file.

        If any input cannot be read, raise `FailedInputsError` after the file is complete.
        """
        suffix = output_path.suffix.lower()
        if suffix not in (".jsonl", ".parquet"):
            raise InvalidArgumentError(f"{output_path}: --out must end in .jsonl or .parquet.", parameter="out")
        check_output_file(output_path, overwrite=overwrite, inputs=[self.model_path])
        check_min_score(self.min_score or 0)
        resolve_thread_count(self.workers, "workers")
        cpu_model = load(self.model_path, threads=1)  # The provider may exist only on the cluster.
        listing_errors: list[str] = []
        image_paths = list(find_images(inputs, listing_errors.append))
        if not image_paths:
            raise InvalidArgumentError("Pass at least one image or directory.", parameter="inputs")

        image_errors: list[str] = []
        with open_new_file(output_path, overwrite) as file, closing(self._predict_files(image_paths)) as file_rows:
            progress_bar = create_progress_bar(iterable=file_rows, total=len(image_paths), unit=" images")
            row_groups = _encode_row_groups(progress_bar, cpu_model, image_errors)
            if suffix == ".jsonl":
                file.writelines(row_groups)
            else:
                with report_missing_extra("Parquet"):
                    from muntin.inference.parquet import write_parquet
                write_parquet(row_groups, file, cpu_model)
        log_message(f"Wrote the rows of {len(image_paths)} image files to {output_path}.")
        _raise_if_inputs_failed(image_errors, listing_errors)

    def _predict_files(self, image_paths: list[Path]) -> Generator[FileRows]:
        """Yield the rows of each of `image_paths`: on Ray if it runs or `address` is set, and otherwise locally."""
        ray = sys.modules.get("ray")  # If the caller has not imported Ray, it cannot be running.
        is_ray_running = ray is not None and ray.is_initialized()
        if self.address is None and not is_ray_running:
            model, worker_count = load_parallel_model(self.model_path, self.workers, self.provider)
            yield from run_inference(
                lambda path: predict_file(model, path, self.min_score, Path()), image_paths, worker_count=worker_count
            )
            return
        with report_missing_extra("--address"):
            from muntin.inference.ray_cluster import connect_to_cluster, predict_on_cluster
        with connect_to_cluster(self.address):
            model_content = read_model_file(Path(self.model_path))
            yield from predict_on_cluster(model_content, image_paths, self.min_score, self.workers, self.provider)


def _encode_row_groups(file_rows: Iterable[FileRows], model: Model, image_errors: list[str]) -> Iterator[bytes]:
    """Yield `file_rows` as blocks of JSON lines. Append errors to `image_errors`, and let `model` warn of its cap."""
    for group in batched(file_rows, _FILES_PER_ROW_GROUP, strict=False):
        image_errors.extend(rows.error for rows in group if rows.error)
        if any(rows.is_capped for rows in group):
            model.warn_cap_once()
        yield "".join(rows.lines for rows in group).encode()


def _raise_if_inputs_failed(image_errors: list[str], listing_errors: list[str]) -> None:
    """Raise `FailedInputsError` with the first of `image_errors` and all `listing_errors`, unless both are empty."""
    messages = image_errors[:_MAX_LISTED_ERRORS] + listing_errors
    if image_errors:
        messages.insert(0, f"{len(image_errors)} of the images could not be read. Their rows say why, under `error`.")
    if messages:
        raise FailedInputsError("\n".join(messages), failure_count=len(image_errors) + len(listing_errors))
