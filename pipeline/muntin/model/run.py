"""Reading and writing the files of a training run, which hold everything that is needed to export it again."""

import json
import shlex
import shutil
from collections.abc import Iterable
from hashlib import sha256
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import TypeAdapter

from muntin.config.document import PipelineDocument, format_yaml
from muntin.config.pipeline import LABEL_PATH_KEYS, Fraction, Pipeline
from muntin.config.registry import Registry
from muntin.config.resolver import Override, PipelineResolver, list_local_plugins
from muntin.data.reading.label_files import read_bytes
from muntin.io.files import write_atomically
from muntin.io.images import Pixels, read_image
from muntin.io.thumbnails import shrink_image
from muntin.model.checkpoint import Checkpoint
from muntin.model.detector import Detector
from muntin.model.network import Network
from muntin.runs.directory import RunDirectory
from muntin.runs.errors import DamagedRunError
from muntin.runs.history import ImageHistory, load_run_history
from muntin.runs.locking import finish_pending_replacement
from muntin.runs.records import remove_record_if_orphaned
from muntin.runs.relocation import find_moved_labels
from muntin.runs.split_migration import recover_split
from muntin.runs.stored_split import ImageDigests, StoredSplit
from muntin.structures.task import list_unresolved_kinds
from muntin.utils.console import log_message
from muntin.utils.errors import MuntinError
from muntin.utils.types import PathLike

_MAX_PARITY_IMAGE_SIDE = 1920


class Run(RunDirectory):
    """A training run on disk. `model` is the path of its ONNX file, and a notebook displays it as its report."""

    def __init__(self, directory: PathLike, *, staged: bool = False) -> None:
        super().__init__(directory, staged=staged)
        self._has_logged_staged_run = False

    def _repr_html_(self) -> str | None:
        if not self.report_path.exists():
            return None
        page = escape(self.report_path.read_text(encoding="utf-8"))
        return f'<iframe sandbox="allow-scripts allow-downloads" width="100%" height="640" srcdoc="{page}"></iframe>'

    def load_detector(self, overrides: Iterable[Override] = ()) -> tuple[Detector, Pipeline]:
        """Return the trained detector, and the run's pipeline with `overrides` applied."""
        checkpoint = self.read_checkpoint()
        resolver = self.load_resolver(overrides)
        self._log_staged_run()
        network = Network.assemble(resolver.pipeline.model, checkpoint.task, resolver.registry)
        self.load_weights(network, checkpoint)
        thresholds = self.read_thresholds()
        detector = Detector.assemble(network, resolver.pipeline, checkpoint.task, resolver.registry, thresholds)
        return detector, resolver.pipeline

    def load_weights(self, network: Network, checkpoint: Checkpoint) -> None:
        """Load the weights of `checkpoint` into `network`, which was built from the run's pipeline file."""
        try:
            network.load_state_dict(checkpoint.weights)
        except RuntimeError as error:
            raise DamagedRunError(
                f"{self.pipeline_path}: its `model` no longer fits the checkpoint. Undo the change, or train again.",
                path=self.pipeline_path,
            ) from error

    def load_resolver(self, overrides: Iterable[Override] = ()) -> PipelineResolver:
        """Load the run's resolved pipeline and its plugins, and apply `overrides`."""
        return PipelineResolver(self.read_pipeline(), overrides, is_resolved=True)

    def read_pipeline(self) -> PipelineDocument:
        """Read the pipeline file in the current format. Labels that have moved with the run get their new paths."""
        document = PipelineDocument(self.pipeline_path)
        if document.earlier_format:
            hooks = Registry(list_local_plugins(self.pipeline_path)).hooks
            hooks.muntin_migrate_run_pipeline(values=document.values, stored_format=document.earlier_format)
        for section, name in LABEL_PATH_KEYS:
            stored_value = document.get((section, name))
            if isinstance(stored_value, list):
                document.values[section][name] = [self._relocate_labels(path) for path in stored_value]
            elif stored_value:
                document.values[section][name] = self._relocate_labels(stored_value)
        return document

    def read_checkpoint(self) -> Checkpoint:
        """Read the checkpoint, with the field types of its task resolved through the run's plugins."""
        finish_pending_replacement(self.directory)
        checkpoint = Checkpoint.read(self.checkpoint_path)
        if not list_unresolved_kinds(checkpoint.task.fields):
            return checkpoint
        fields = self.load_resolver().registry.resolve_field_types(checkpoint.task.fields)
        return checkpoint._replace(task=checkpoint.task.model_copy(update={"fields": fields}))

    def read_split(self) -> StoredSplit:
        """Read the training and validation split. For a run of the first release, which stored none, recover it."""
        digests = _read_json(self.digests_path, TypeAdapter(ImageDigests))
        if not self.split_path.exists():
            threshold_image_count = len(self.read_threshold_images())
            return recover_split(digests, threshold_image_count, self.load_resolver(), self.read_checkpoint().task)
        paths = _read_json(self.split_path, TypeAdapter(dict[str, list[str]]))
        has_both_splits = {"train", "val"} <= paths.keys()
        if not (has_both_splits and {*paths["train"], *paths["val"]} <= digests.keys()):
            raise DamagedRunError(
                f"{self.split_path}: does not match {self.digests_path.name}. Undo the change, or train again.",
                path=self.split_path,
            )
        return StoredSplit(paths["train"], paths["val"], digests)

    def read_image_history(self) -> ImageHistory:
        """Read the record of the images that this run, and the runs it was fine-tuned from, trained on or held out."""
        return load_run_history(self.read_checkpoint().image_history, self.read_split)

    def read_thresholds(self) -> dict[str, float]:
        """Read the score thresholds, by class, that were tuned on the validation images. Empty if there are none."""
        if not self.thresholds_path.exists():
            return {}
        return _read_json(self.thresholds_path, TypeAdapter(dict[str, Fraction]))

    def read_threshold_images(self) -> list[str]:
        """Read the keys of the images on which the thresholds were tuned. Empty if there are none."""
        if not self.threshold_images_path.exists():
            return []
        return self.threshold_images_path.read_text(errors="replace").split()

    def read_validation_metrics(self) -> dict[str, Any]:
        """Read the metrics of the exported model on the validation images. Empty if there are none."""
        if not self.validation_metrics_path.exists():
            return {}
        return _read_json(self.validation_metrics_path, TypeAdapter(dict[str, Any]))

    def read_parity_images(self) -> list[tuple[str, Pixels]]:
        """Read the path and the pixels of each stored image on which exports are verified."""
        paths = sorted(self.parity_directory.glob("[0-9]*.png"))
        if not paths:
            raise DamagedRunError(
                f"{self.parity_directory}: holds none of the images that verify an export. Restore them from a copy.",
                path=self.parity_directory,
            )
        return [(str(path), read_image(path)) for path in paths]

    def write_initial_files(
        self, resolver: PipelineResolver, network: Network, split: StoredSplit, parity_images: Iterable[Pixels]
    ) -> None:
        """Delete any files of an earlier attempt, and write those that a run has before its first step.

        Args:
            resolver: The resolved pipeline. Its local plugins are copied into the run.
            network: The network, whose stages' pretrained files are copied into the run.
            split: The training and validation images.
            parity_images: The images on which each export will be verified.
        """
        self.remove_files()
        for index, pixels in enumerate(parity_images):
            image = shrink_image(Image.fromarray(pixels), _MAX_PARITY_IMAGE_SIDE)
            encoded = BytesIO()
            image.save(encoded, "PNG", compress_level=1)
            write_atomically(self.parity_directory / f"{index}.png", encoded.getvalue())
        write_atomically(self.digests_path, json.dumps(split.digests).encode())
        write_atomically(self.split_path, json.dumps({"train": split.train, "val": split.val}, indent=1).encode())
        self._write_pipeline(resolver, network)

    def write_thresholds(self, thresholds: dict[str, float], image_keys: list[str]) -> None:
        """Store the score `thresholds` by class, and the `image_keys` of the images on which they were tuned."""
        write_atomically(self.threshold_images_path, "\n".join(image_keys).encode())
        write_atomically(self.thresholds_path, json.dumps(thresholds).encode())

    def remove_files(self) -> None:
        """Delete every path in `paths` that exists, the checkpoint first."""
        with remove_record_if_orphaned(self.model):
            for path in self.paths:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)

    def _write_pipeline(self, resolver: PipelineResolver, network: Network) -> None:
        """Write the pipeline of `resolver`, naming the run's own copies of its plugins and of `network`'s files."""
        values = resolver.pipeline.model_dump(mode="json")
        values["plugins"] = [self._copy_into(self.plugins_directory, path) for path in resolver.pipeline.plugins]
        pinned_keys = []
        for (slot, index, setting), path in network.get_stage_files().items():
            values["model"][slot][index][setting] = self._copy_into(self.pretrained_directory, path)
            pinned_keys.append(("model", slot, index, setting))
        for section, name in LABEL_PATH_KEYS:
            labels = values[section][name]
            if isinstance(labels, list):
                values[section][name] = [self._make_relative_if_inside(path) for path in labels]
            elif labels:
                values[section][name] = self._make_relative_if_inside(labels)
        values["derived"] = resolver.record_derived_settings(values, pinned_keys)
        write_atomically(self.pipeline_path, format_yaml(values).encode())

    def _copy_into(self, subdirectory: Path, source_path: Path) -> str:
        """Copy `source_path` under the run's `subdirectory`, and return the copy's path relative to the run.

        The copy's directory is named after its content, so it replaces no file that an earlier run here still needs.
        """
        content = source_path.read_bytes()
        copy_path = subdirectory / sha256(content).hexdigest()[:8] / source_path.name
        write_atomically(copy_path, content)
        return copy_path.relative_to(self.directory).as_posix()

    def _make_relative_if_inside(self, labels_path: str) -> str:
        """Return `labels_path` relative to the run if it lies inside, so that it stays valid when the run moves."""
        path = Path(labels_path)
        directory = self.directory.resolve()
        return path.relative_to(directory).as_posix() if path.is_relative_to(directory) else labels_path

    def _relocate_labels(self, stored_path: object) -> object:
        """Return the new path of labels that have moved together with the run, or else `stored_path` unchanged."""
        if not isinstance(stored_path, str):
            return stored_path
        path = Path(stored_path)
        if not path.is_absolute() or path.exists() or not self.digests_path.exists():
            return stored_path
        image_paths = map(Path, _read_json(self.digests_path, TypeAdapter(ImageDigests)))
        return str(find_moved_labels(path, self.directory, image_paths) or stored_path)

    def _log_staged_run(self) -> None:
        """Log once that the directory also holds an unfinished staged run, if it does."""
        if self.is_staged or self._has_logged_staged_run:
            return
        if RunDirectory(self.directory, staged=True).has_checkpoint:
            self._has_logged_staged_run = True
            log_message(
                f"{self.directory}: using its earlier run, and not the unfinished one that --overwrite started there. "
                f"To use that one, first complete it: muntin train --resume {shlex.quote(str(self.directory))} "
                "(add --finish to take no more steps)."
            )


def _read_json[Value](path: Path, adapter: TypeAdapter[Value]) -> Value:
    """Read the JSON file at `path`, and validate it with `adapter`."""
    try:
        content = read_bytes(path)
    except MuntinError as error:
        raise DamagedRunError(str(error), path=path) from error
    try:
        return adapter.validate_python(json.loads(content))
    except ValueError as error:
        raise DamagedRunError(f"{path}: is damaged. Restore it from a copy, or train again.", path=path) from error
