"""Resolving the settings that a pipeline leaves unset, once the labels are known."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from muntin.config.document import format_key
from muntin.config.pipeline import ConfigKey, Pipeline, StageConfig
from muntin.config.resolver import PipelineResolver
from muntin.config.settings import build_settings_model
from muntin.data import Dataset, Survey
from muntin.data.survey import LabelStatistics
from muntin.model.boxes import box_sizes
from muntin.model.network import Network
from muntin.model.stages import Tiling

_REFERENCE_BYTES_PER_PIXEL = 290  # The activations of the network for which `steps_per_minute` is estimated.
_ACTIVATION_MEMORY_FRACTION = 0.4  # The rest is for gradients, the losses, workspaces and other programs.
_BUDGET_KEYS = ("train.steps", "train.minutes")

Suggestions = Mapping[str, Any]
"""Values of settings, by dotted key."""


class ResolvedDefaults(NamedTuple):
    """The result of `resolve_defaults`."""

    chosen: dict[str, Any]
    """The settings that were derived from the data, by dotted key."""
    survey: Survey
    """The survey of the resolved pipeline."""


def resolve_defaults(
    resolver: PipelineResolver,
    dataset: Dataset,
    earlier: Pipeline | None = None,
    steps_per_minute: int = 1000,
    gpu_bytes: int = 0,
) -> ResolvedDefaults:
    """Give every unset key of `resolver` a value. The first source that has one wins, and later sources see it.

    1. The user's settings and the default stages, which `resolver` holds already.
    2. The architecture of the `earlier` run, so that its weights fit.
    3. The `muntin_defaults` hooks.
    4. The budget from the `muntin_suggest` hooks, so that everything else treats it as a given one.
    5. The other values of those hooks.
    6. Each stage's `suggest`, in the order of the pipeline.
    7. The defaults of the sections, and of the stages' constructors.

    Args:
        resolver: The pipeline to complete, in place.
        dataset: The training images and their labels.
        earlier: The pipeline of the run that is being fine-tuned.
        steps_per_minute: The hardware's estimated training speed for the default network.
        gpu_bytes: The memory of the GPU, or 0 on a CPU.
    """
    hooks = resolver.registry.hooks
    if earlier is not None:
        resolver.fill_defaults(_list_inherited_settings(earlier, resolver))
    derived = resolver.fill_defaults(hooks.muntin_defaults(pipeline=resolver.pipeline, data=dataset))
    create_current_survey = _create_survey_factory(resolver, dataset, earlier, steps_per_minute, gpu_bytes)
    if create_current_survey().steps is None:
        derived += resolver.fill_defaults(_select_budget(hooks.muntin_suggest(survey=create_current_survey())))
    derived += resolver.fill_defaults(_remove_budget(hooks.muntin_suggest(survey=create_current_survey())))
    for kind, key, config in _iterate_unvisited_stages(resolver):
        suggestions = _collect_stage_suggestions(resolver.load_stage_class(kind, config), create_current_survey())
        if suggestions:
            derived += resolver.fill_defaults(_remove_budget([prefix_settings(key, suggestions)]))
    return ResolvedDefaults(dict(derived), create_current_survey())


def survey_pipeline(resolver: PipelineResolver, dataset: Dataset, steps_per_minute: int) -> Survey:
    """Create the survey of a pipeline that is resolved already. The arguments are as in `resolve_defaults`."""
    create_current_survey = _create_survey_factory(resolver, dataset, None, steps_per_minute, gpu_bytes=0)
    return create_current_survey()


def prefix_settings(key: ConfigKey, settings: Mapping[str, Any]) -> Suggestions:
    """Prefix each name in a stage's `settings` with that stage's `key`. Names that are dotted keys stay unchanged."""
    return {name if "." in name else format_key((*key, name)): value for name, value in settings.items()}


def create_survey(
    resolver: PipelineResolver,
    labels: LabelStatistics,
    network: Network,
    steps_per_minute: int,
    max_step_pixels: int | None = None,
    earlier: Pipeline | None = None,
) -> Survey:
    """Describe the current pipeline of `resolver` and its `network`. The other arguments become `Survey` fields."""
    pipeline = resolver.pipeline
    train = pipeline.train
    stage_classes = [resolver.load_stage_class(kind, config) for kind, _, config in pipeline.iterate_stages()]
    # `pretrained_detector` is read from instances, because it may depend on a stage's settings.
    built_stages = [*network.features, network.anchors, *network.heads]
    return Survey(
        labels,
        pipeline,
        fully_convolutional=not network.anchors.follow_view,
        receptive_field=network.receptive_field,
        levels_alike=_are_levels_alike(network),
        random_crops=any(getattr(stage_class, "random_crops", False) for stage_class in stage_classes),
        pretrained_detector=any(getattr(stage, "pretrained_detector", False) for stage in built_stages),
        steps=math.ceil(train.minutes * steps_per_minute) if train.minutes else train.steps,
        tiled=any(issubclass(stage_class, Tiling) for stage_class in stage_classes),
        input_size=pipeline.model.size or 0,
        input_scale=pipeline.model.scale or 1,
        steps_per_minute=steps_per_minute,
        max_step_pixels=max_step_pixels,
        earlier=earlier,
    )


def _create_survey_factory(
    resolver: PipelineResolver, dataset: Dataset, earlier: Pipeline | None, steps_per_minute: int, gpu_bytes: int
) -> Callable[[], Survey]:
    """Measure the labels and the network once, and return a function that surveys the pipeline's current state."""
    network = Network.assemble(resolver.pipeline.model, dataset.task, resolver.registry)
    bytes_per_pixel = _measure_activation_bytes_per_pixel(network)
    if not network.receptive_field:  # On a CPU, the time of a step grows with the memory that it accesses.
        slowdown = max(1, bytes_per_pixel / _REFERENCE_BYTES_PER_PIXEL) ** 0.75
        steps_per_minute = round(steps_per_minute / slowdown)
    max_step_pixels = int(_ACTIVATION_MEMORY_FRACTION * gpu_bytes / bytes_per_pixel) if gpu_bytes else None
    labels = LabelStatistics(dataset)
    return partial(create_survey, resolver, labels, network, steps_per_minute, max_step_pixels, earlier)


def _list_inherited_settings(earlier: Pipeline, resolver: PipelineResolver) -> list[Suggestions]:
    """List the settings in `earlier` of the `model` stages that both pipelines have, except `weight_independent`."""
    earlier_configs = {key: config for _, key, config in earlier.iterate_stages() if key[0] == "model"}
    inherited_settings = []
    for kind, key, config in resolver.pipeline.iterate_stages():
        if key not in earlier_configs or earlier_configs[key].use != config.use:
            continue
        excluded_names = getattr(resolver.load_stage_class(kind, config), "weight_independent", ())
        settings = {name: value for name, value in earlier_configs[key].settings.items() if name not in excluded_names}
        inherited_settings.append(prefix_settings(key, settings))
    return inherited_settings


def _select_budget(suggestions: Iterable[Suggestions]) -> list[Suggestions]:
    """Keep only the first `train.steps` or `train.minutes` in `suggestions`."""
    for values in suggestions:
        for key in _BUDGET_KEYS:
            if key in values:
                return [{key: values[key]}]
    return []


def _remove_budget(suggestions: Iterable[Suggestions]) -> list[Suggestions]:
    """Return `suggestions` without `train.steps` and `train.minutes`."""
    remaining: list[Suggestions] = []
    for values in suggestions:
        remaining.append({key: value for key, value in values.items() if key not in _BUDGET_KEYS})
    return remaining


def _iterate_unvisited_stages(resolver: PipelineResolver) -> Iterator[tuple[str, ConfigKey, StageConfig]]:
    """Yield the kind, key and config of each stage once, including stages that the caller adds while it iterates."""
    visited: set[tuple[ConfigKey, str]] = set()
    while True:
        for kind, key, config in resolver.pipeline.iterate_stages():
            if (key, config.use) not in visited:
                visited.add((key, config.use))
                yield kind, key, config
                break
        else:
            return


def _collect_stage_suggestions(stage_class: Any, survey: Survey) -> Mapping[str, Any]:
    """Call `stage_class.suggest`, and drop the settings that only a base class, whose `suggest` it inherits, has."""
    values = stage_class.suggest(survey) if hasattr(stage_class, "suggest") else {}
    setting_names = build_settings_model(stage_class).model_fields
    return {name: value for name, value in values.items() if name in setting_names or "." in name}


def _measure_activation_bytes_per_pixel(network: Network) -> float:
    """Measure the float32 memory that a training step of `network` saves for its backward pass, per input pixel."""
    images = torch.zeros(2, 3, *network.padded_size(torch.tensor([128, 128])).tolist())
    storage_by_address = {}

    def record_storage(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        storage_by_address[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        network.train()(images)
    for parameter in network.parameters():
        storage_by_address.pop(parameter.untyped_storage().data_ptr(), None)
    activation_bytes = sum(storage.nbytes() for storage in storage_by_address.values())
    return max(1, activation_bytes / images[:, 0].numel())


def _are_levels_alike(network: Network) -> bool:
    """Return whether all levels of `network` have the same channels, and the same anchor shapes in strides."""
    levels = network.levels
    anchor_generator = network.anchors
    has_equal_channels = len({level.channels for level in levels}) == 1
    has_equal_anchor_counts = len(set(anchor_generator.per_cell)) == 1
    if anchor_generator.follow_view or not has_equal_channels or not has_equal_anchor_counts:
        return False
    single_cell_grids = [(1, 1)] * len(levels)
    anchors = anchor_generator(single_cell_grids, (network.size_multiple, network.size_multiple))
    strides = torch.tensor([[level.stride] for level in levels])
    sizes_in_strides = box_sizes(anchors).reshape(len(levels), -1) / strides
    return torch.allclose(sizes_in_strides, sizes_in_strides[0])
