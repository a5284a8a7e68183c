"""Loading labels as the options of a command specify, and logging what reading them found."""

from collections.abc import Mapping
from pathlib import Path

from muntin.config.pipeline import StageConfig
from muntin.config.registry import Registry
from muntin.config.resolver import PipelineResolver, find_pipeline, list_local_plugins
from muntin.data.reading.readers import read_labels
from muntin.data.samples import Dataset
from muntin.structures import FieldKind
from muntin.utils.console import log_message
from muntin.utils.types import PathLike

_MAX_LOGGED_PROBLEMS = 20


def load_labels(
    data: PathLike, format: str | None, pipeline: PathLike | None, needs: Mapping[str, FieldKind] | None = None
) -> Dataset:
    """Read and check the labels at the path `data`.

    Args:
        format: The name of the reader. By default it is that of `pipeline`, or else is detected.
        pipeline: A plugin file that provides readers, or a pipeline file that may name a reader and its settings.
        needs: The fields that the caller requires. If given, the result has its geometries and no others.
    """
    reader = None
    if pipeline is None or Path(pipeline).suffix == ".py":
        registry = Registry(list_local_plugins(pipeline))
    else:
        resolver = PipelineResolver(find_pipeline(pipeline))
        registry = resolver.registry
        reader = resolver.pipeline.data.format
    if format is not None:
        reader = StageConfig(use=registry.get_entry("dataset", format).name)
    if needs:
        needs = registry.resolve_field_types(needs)
    return read_labels(Path(data), registry, reader, needs)


def log_notes_and_problems(labels: Dataset) -> None:
    """Log all notes of `labels`, its first 20 problems, and the number of the remaining ones."""
    for message in labels.notes + labels.problems[:_MAX_LOGGED_PROBLEMS]:
        log_message(message)
    remaining_count = len(labels.problems) - _MAX_LOGGED_PROBLEMS
    if remaining_count > 0:
        log_message(f"... and {remaining_count} more problems, which `muntin check` lists.")
