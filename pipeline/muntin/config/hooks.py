"""The hooks that a plugin may implement."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from muntin.config.pipeline import Pipeline
    from muntin.data import Dataset, Sample, Survey, Task

hookspec = pluggy.HookspecMarker("muntin")
hookimpl = pluggy.HookimplMarker("muntin")


class Hooks:
    """The pluggy specifications of the hooks."""

    @hookspec
    def muntin_stages(self) -> Mapping[str, Mapping[str, type | str]] | None:
        """Return stages as {kind: {name: class}}. A "module:Class" string is imported on first use."""

    @hookspec
    def muntin_presets(self) -> Mapping[str, Path] | None:
        """Return pipeline files by the names that `muntin train -p` takes."""

    @hookspec(firstresult=True)
    def muntin_default_preset(self, purpose: str, data: Dataset | None) -> str | None:
        """Name the preset to use when the user names none. `purpose` is train, demo, anchors or testing."""

    @hookspec
    def muntin_defaults(self, pipeline: Pipeline, data: Dataset | None) -> Mapping[str, Any] | None:
        """Return values, by dotted key, for the keys that `pipeline` leaves unset.

        It is called before the labels are read, with no `data`, and again afterwards.
        """

    @hookspec
    def muntin_suggest(self, survey: Survey) -> Mapping[str, Any] | None:
        """Return values, by dotted key, for keys that are still unset. `survey` describes the labels and the model."""

    @hookspec(firstresult=True)
    def muntin_better_preset(self, survey: Survey) -> tuple[str, str] | None:
        """Return a preset that is likely to be clearly better than the pipeline in `survey`, and a reason."""

    @hookspec(firstresult=True)
    def muntin_faster_preset(self, survey: Survey) -> tuple[str, str] | None:
        """Return a preset for the same task that is much faster than the pipeline in `survey`, and what it trades."""

    @hookspec
    def muntin_log(self, run: Path, record: Mapping[str, float]) -> None:
        """Receive each `record` of the metrics log of the run in the directory `run`, as it is written."""

    @hookspec(firstresult=True)
    def muntin_describe_unsupported_format(self, path: Path) -> str | None:
        """Name the format of the labels at `path`, which no reader recognises, and say how to convert them."""

    @hookspec(firstresult=True)
    def muntin_demo_data(self, count: int, seed: int) -> tuple[Task, Iterable[Sample]] | None:
        """Generate `count` labelled images for `muntin demo`. The same `seed` must give the same images."""

    @hookspec
    def muntin_migrate_run_pipeline(self, values: dict[str, Any], stored_format: int) -> None:
        """Update in place the unvalidated `values` of a run's pipeline file that has the earlier `stored_format`."""
