"""The command lines that a report suggests. A report may be shared, so they hold no absolute path."""

import json
import os
import shlex
from itertools import count
from pathlib import Path

from muntin.config.pipeline import DataSection
from muntin.io.files import find_unused_path, remove_paths
from muntin.runs.directory import RunDirectory


class CommandBuilder:
    """A builder of shell commands for the run in `run_directory`. Each one writes to an unused path.

    Attributes:
        is_relative_to_run: Whether the commands must be run in `run_directory`. That is so if it lies outside the
            working directory, to which their paths are otherwise relative.
    """

    def __init__(self, run_directory: Path) -> None:
        self._run = RunDirectory(run_directory.resolve())
        directory = self._run.directory
        self.is_relative_to_run = not directory.is_relative_to(Path.cwd())
        self._base_directory = directory if self.is_relative_to_run else Path.cwd()
        siblings = (directory.with_name(f"{directory.name}-{number}") for number in count(2))
        self._unused_directories = (sibling for sibling in siblings if not os.path.lexists(sibling))

    def build_fine_tune(self, *options: str) -> str:
        """Return a `train` command with `options` that starts from the run's weights, labels and split."""
        return self._build_train("--from", self._run.directory, *options)

    def build_retrain(self, settings: dict[str, object]) -> str:
        """Return a `train` command for the run's pipeline, with `settings` by dotted key."""
        return self._build_train(*_format_set_options(settings))

    def build_preset_train(self, preset: str, data: DataSection) -> str:
        """Return a `train` command for `preset`, which reads and splits the labels as `data` does."""
        arguments: list[str | Path] = [*data.train_paths] or ["DATA"]
        if data.val:
            arguments += ["--val", data.val]
        settings = remove_paths(data.model_dump(exclude={"train", "val"}, exclude_defaults=True))
        options = _format_set_options({f"data.{key}": value for key, value in settings.items()})
        return self._format_command(
            "train", *arguments, "-p", preset, *options, "--out", next(self._unused_directories)
        )

    def build_export(self, settings: dict[str, object]) -> str:
        """Return an `export` command for the run, with `settings` by dotted key."""
        output_path = find_unused_path(self._run.directory / "tuned.onnx")
        return self._format_command("export", self._run.directory, *_format_set_options(settings), "--out", output_path)

    def build_anchor_fit(self, labels_path: Path) -> str:
        """Return the command that fits the anchors of the run's pipeline to the labels at `labels_path`."""
        return self._format_command("anchors", "--fit", labels_path, "-p", self._run.pipeline_path)

    def _build_train(self, *options: str | Path) -> str:
        output_directory = next(self._unused_directories)
        return self._format_command("train", "-p", self._run.pipeline_path, *options, "--out", output_directory)

    def _format_command(self, *arguments: str | Path) -> str:
        """Join `arguments` into a quoted `muntin` command, in which each `Path` is relative."""
        words = [self._format_path(argument) if isinstance(argument, Path) else argument for argument in arguments]
        return shlex.join(["muntin", *words])

    def _format_path(self, path: Path) -> str:
        """Return `path` relative to the base directory, in a form that cannot be taken for an option."""
        if path.drive == self._base_directory.drive:
            path = Path(os.path.relpath(path, self._base_directory))
        text = path.as_posix()
        return f"./{text}" if text.startswith("-") else text


def _format_set_options(settings: dict[str, object]) -> list[str]:
    """Return the arguments `--set KEY=VALUE` for each of `settings`."""
    arguments = []
    for key, value in settings.items():
        text = value if isinstance(value, str) else json.dumps(value)
        arguments += ["--set", f"{key}={text}"]
    return arguments
