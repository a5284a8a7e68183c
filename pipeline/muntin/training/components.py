"""The second phase of training: building the plan's stages, which rejects those that cannot work together."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from statistics import fmean, median

import torch
from torch import Tensor

from muntin.config.pipeline import TrainSection, require_setting
from muntin.data import LANDMARKS, Augment
from muntin.data.sample_sources import SampleSource, create_sample_source
from muntin.data.samples import has_objects
from muntin.model import Assigner, Network, Optimiser
from muntin.model.detector import Detector
from muntin.training.devices import TrialResult, choose_hardware, measure_trial_step
from muntin.training.early_stopping import compute_max_interval
from muntin.training.hardware import Hardware, use_hardware
from muntin.training.loader import BatchLoader, TrainingBatch
from muntin.training.plan import TrainingPlan
from muntin.training.trainer import Trainer
from muntin.training.validation import Validator
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidArgumentError

_RECALIBRATION_MAX_AREA_FRACTION = 0.75
_VALIDATION_RECALIBRATION_BATCH_COUNT = 2
_INITIALISATION_BATCH_COUNT = 8
_UNAUGMENTED_BATCH_SIZE = 8
_MEASURED_SAMPLE_COUNT = 32
_MAX_ACCELERATOR_STEP_PIXELS = 300_000
_CPU = Hardware(torch.device("cpu"))


@dataclass(frozen=True)
class Components:
    """The built stages of `plan`, with factories for the parts that depend on the hardware."""

    plan: TrainingPlan
    detector: Detector
    assigner: Assigner
    optimiser: Optimiser
    augments: list[Augment]

    @property
    def network(self) -> Network:
        return self.detector.network

    def open_hardware(self) -> AbstractContextManager[Hardware]:
        """Choose the device and the precision. Under torchrun, the context also joins the process group."""
        return use_hardware(choose_hardware(self._settings.device, self._settings.precision, self.run_trial_step))

    def run_trial_step(self, hardware: Hardware) -> TrialResult:
        """Take the first training step on `hardware`, with a copy of the network."""
        resolver = self.plan.resolver
        network = Network.assemble(resolver.pipeline.model, self.plan.training.task, resolver.registry)
        network.load_state_dict(self.network.state_dict())
        return measure_trial_step(network, self.build_trainer(hardware, network))

    def build_loader(self, hardware: Hardware, batch_size: int, *, augment: bool = True) -> BatchLoader:
        """Build a loader of the training images. `batch_size` is the total over all processes of `hardware`."""
        return BatchLoader(
            self._sample_source,
            self.augments if augment else [],
            self.network.padded_size,
            hardware,
            task=self.plan.training.task,
            batch_size=batch_size,
            seed=self._settings.seed,
        )

    def build_trainer(self, hardware: Hardware, network: Network | None = None) -> Trainer:
        """Build a trainer on `hardware` for `network`, by default the detector's own."""
        loader = self.build_loader(hardware, require_setting(self._settings.batch, "train.batch"))
        return Trainer(network or self.network, self.assigner, self.optimiser, loader, self._settings, hardware)

    def build_validator(self, hardware: Hardware) -> Validator | None:
        """Build the validator for training on `hardware`, or return None if no validation image can be scored."""
        patience = self._settings.patience
        step_count = self.plan.estimated_steps
        step_pixels = fmean(self._sample_pixel_counts) * require_setting(self._settings.batch, "train.batch")
        if hardware.device.type != "cpu":  # On an accelerator a step is fast whatever its size, but scoring is not.
            step_pixels = min(step_pixels, _MAX_ACCELERATOR_STEP_PIXELS)
        recalibration_batches = list(self.iterate_recalibration_batches(_VALIDATION_RECALIBRATION_BATCH_COUNT))
        max_interval = compute_max_interval(patience, step_count) if patience else None
        validator = Validator(
            self.detector, self.plan.validation, step_count, step_pixels, recalibration_batches, max_interval
        )
        if has_objects(validator.dataset.images):
            return validator
        if patience:
            raise InvalidArgumentError(
                f"--patience {patience} needs validation images that have objects, and are not too large to score "
                "during training. Give --val, or raise data.val_share.",
                parameter="patience",
            )
        if self.plan.validation.images and hardware.is_main_process:
            log_message("The validation images are not scored during training: they have no objects, or are too large.")
        return None

    def iterate_unaugmented_batches(self, batch_count: int) -> Iterator[TrainingBatch]:
        """Yield `batch_count` batches of training images without augmentation, the same in every process."""
        loader = self.build_loader(_CPU, _UNAUGMENTED_BATCH_SIZE, augment=False)
        return islice(loader.iterate_batches(0), batch_count)

    def iterate_recalibration_batches(self, batch_count: int) -> Iterator[Tensor]:
        """Yield `batch_count` batches of images, each [B, 3, H, W], on which to recalibrate BatchNorm.

        Yield none unless augmentation crops the samples to much less than their area.
        """
        uncropped_pixel_count = median(self._sample_source.sizes.prod(1))
        if median(self._sample_pixel_counts) < _RECALIBRATION_MAX_AREA_FRACTION * uncropped_pixel_count:
            for images, _ in self.iterate_unaugmented_batches(batch_count):
                yield images

    @property
    def _settings(self) -> TrainSection:
        return self.plan.resolver.pipeline.train

    @cached_property
    def _sample_source(self) -> SampleSource:
        return create_sample_source(self.plan.training, self.plan.resolver.pipeline)

    @cached_property
    def _sample_pixel_counts(self) -> list[int]:
        """The padded areas of the first augmented samples."""
        batches = self.build_loader(_CPU, batch_size=1).iterate_batches(0)
        return [images[0, 0].numel() for images, _ in islice(batches, _MEASURED_SAMPLE_COUNT)]


def build_components(plan: TrainingPlan) -> Components:
    """Build every stage of `plan`. The network has no starting weights yet, and nothing is downloaded or written."""
    pipeline = plan.resolver.pipeline
    registry = plan.resolver.registry
    task = plan.training.task

    torch.manual_seed(pipeline.train.seed)
    network = Network.assemble(pipeline.model, task, registry)
    detector = Detector.assemble(network, pipeline, task, registry)

    assigner_stage = require_setting(pipeline.train.assigner, "train.assigner")
    assigner = registry.build_stage("assigner", assigner_stage, Assigner, task=task)
    network.check_provides_fields(assigner.needs, assigner_stage)
    optimiser_stage = require_setting(pipeline.train.optimiser, "train.optimiser")
    optimiser = registry.build_stage("optimiser", optimiser_stage, Optimiser)
    augments = [
        registry.build_stage("augment", stage, Augment, task=task, window=network.receptive_field)
        for stage in pipeline.train.augment or []
    ]
    return Components(plan, detector, assigner, optimiser, augments)


def load_starting_weights(components: Components) -> None:
    """Load pretrained weights into the network of `components`, or those of the run that is fine-tuned."""
    plan = components.plan
    network = components.network
    unlearned_fields = [name for name in plan.training.task.fields if name not in network.fields]
    if unlearned_fields:
        names = " and ".join("points" if name == LANDMARKS else f"`{name}`" for name in unlearned_fields)
        log_message(f"The labels have {names}, which no head of this pipeline learns.")
    create_batches = partial(components.iterate_unaugmented_batches, _INITIALISATION_BATCH_COUNT)
    if plan.earlier_network is None:
        network.load_pretrained()
        network.initialise_heads(create_batches)
    else:
        network.transfer_weights(plan.earlier_network, create_batches)


def run_dry_step(components: Components) -> None:
    """Raise any error that would stop training with `components` before its second step. Nothing is written."""
    components.network.load_pretrained()
    with components.open_hardware() as hardware:
        components.build_validator(hardware)
        components.run_trial_step(hardware)
