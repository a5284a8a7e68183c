"""The backbone, the neck, the anchor generator and the heads as one module."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from muntin.config.pipeline import ModelSection, StageConfig, TrainSection
from muntin.config.registry import Registry
from muntin.model.errors import ArchitectureMismatchError, UnsupportedMirrorError
from muntin.model.head_checks import check_decodes_fields, check_head_outputs
from muntin.model.stages import IMAGE_LEVEL, Anchors, Features, Head, HeadBatch, ImageMapHead, Size, Trainable
from muntin.model.targets import Loss, Matches, Targets
from muntin.structures import BOXES, FieldKind, Task

BatchFactory = Callable[[], Iterable[tuple[Tensor, Targets]]]
"""A function that loads batches of [B, 3, H, W] training images, with their labels."""

NetworkOutputs = tuple[Tensor, Tensor, *tuple[Tensor, ...]]
"""[B, N, D] raw outputs, [N, 4] anchors, and then a [B, C, h, w] map for each of `Network.image_map_heads`."""


class Network(nn.Module):
    """The trainable part of a detector: it maps a batch of network inputs to raw outputs at each anchor."""

    def __init__(self, features: list[Features], anchors: Anchors, heads: list[Head]) -> None:
        super().__init__()
        self.features = nn.ModuleList(features)
        self.anchors = anchors
        self.heads = nn.ModuleList(heads)
        # Unlike a ModuleList, these lists keep the types of their elements.
        self._features = features
        self._heads = heads
        self._trainable_stages: list[Trainable] = [*features, *heads]
        self.image_map_heads = [head for head in heads if isinstance(head, ImageMapHead)]
        self.levels = features[-1].levels
        self.receptive_field = self.levels[0].window if len(self.levels) == 1 else None
        """The side of a cell's receptive field in pixels, if the network is a window classifier."""
        self.size_multiple = max(level.stride for stage in features for level in stage.levels)
        """The width and height of a network input are multiples of this."""
        self.fields: dict[str, FieldKind] = {BOXES: "box"}
        for head in heads:
            self.fields |= head.fields

    @classmethod
    def assemble(cls, section: ModelSection, task: Task, registry: Registry) -> Self:
        """Build the stages that the `model` `section` names, with random weights, for the classes of `task`."""
        features = []
        levels = [IMAGE_LEVEL]
        for config in section.features:
            features.append(registry.build_stage("features", config, Features, levels=levels))
            levels = features[-1].levels
        anchors = registry.build_stage("anchors", section.anchors, Anchors, levels=levels)
        heads = [
            registry.build_stage("head", config, Head, levels=levels, anchors=anchors, task=task, first=index == 0)
            for index, config in enumerate(section.heads)
        ]
        check_head_outputs(section.heads, heads)
        return cls(features, anchors, heads)

    def forward(self, images: Tensor) -> NetworkOutputs:
        """Run on [B, 3, H, W] RGB `images` from 0 to 255. Predictions are ordered by level, y, x and anchor."""
        maps, anchors = self._compute_maps_and_anchors(images)
        preds_by_head = [_flatten_levels(head(maps), head.width) for head in self._heads]
        image_maps = [head.compute_image_map(maps).float() for head in self.image_map_heads]
        return torch.cat(preds_by_head, -1).float(), anchors, *image_maps

    def forward_with_mirror(self, images: Tensor) -> NetworkOutputs:
        """Run on `images` and on their horizontal flips, and average the raw outputs of the two views.

        A field may be a product of raw outputs and an image map, so those two cannot be averaged separately. The
        columns of each `ImageMapHead` therefore also follow the D means, once for each view (see `split_by_view`), and
        its map has the channels of both views.
        """
        maps, anchors = self._compute_maps_and_anchors(torch.cat([images, images.flip(-1)]))
        batch_size = images.shape[0]
        mean_preds, view_preds, image_maps = [], [], []
        for head in self._heads:
            outputs = head(maps)
            preds = _flatten_levels((output[:batch_size] for output in outputs), head.width).float()
            flipped_preds = _flatten_levels((output[batch_size:].flip(-1) for output in outputs), head.width)
            mirrored_preds = head.mirrored(flipped_preds.float())
            mean_preds.append((preds + mirrored_preds) / 2)
            if isinstance(head, ImageMapHead):
                view_preds += [preds, mirrored_preds]
                values = head.compute_image_map(maps).float()
                image_maps.append(torch.cat([values[:batch_size], head.mirror_image_map(values[batch_size:])], 1))
        return torch.cat([*mean_preds, *view_preds], -1), anchors, *image_maps

    def padded_size(self, size: Tensor) -> Tensor:
        """Return the smallest input size that holds `size` and suits every stage. Both are int64 width, height."""
        if self.anchors.follow_view:
            size = size.amax(0, keepdim=True).expand(2)
        size = size.clamp(min=self.receptive_field or 1)
        return (size + self.size_multiple - 1) // self.size_multiple * self.size_multiple

    def split_by_head(self, preds: Tensor) -> Iterator[tuple[Head, Tensor]]:
        """Pair each head with its own [..., width] columns of the [..., D] raw outputs `preds`."""
        widths = [head.width for head in self._heads]
        if self.image_map_heads:
            preds = preds[..., : sum(widths)]  # `forward_with_mirror` appends further columns.
        return zip(self._heads, preds.split(widths, -1), strict=True)

    def split_by_view(self, preds: Tensor) -> list[list[Tensor]]:
        """Return, for each of `image_map_heads`, its [..., width] columns of `preds` for each view.

        There is one view if `preds` comes from `forward`, and there are two if it comes from `forward_with_mirror`.
        """
        start = sum(head.width for head in self._heads)
        if preds.shape[-1] == start:
            return [[head_preds] for head, head_preds in self.split_by_head(preds) if head in self.image_map_heads]
        preds_by_head = []
        for head in self.image_map_heads:
            middle = start + head.width
            end = middle + head.width
            preds_by_head.append([preds[..., start:middle], preds[..., middle:end]])
            start = end
        return preds_by_head

    def compute_scores(self, preds: Tensor) -> Tensor:
        """Compute [..., classes] scores from 0 to 1 from the [..., D] raw outputs `preds`."""
        return next(head.score(head_preds) for head, head_preds in self.split_by_head(preds) if head.gives_score)

    def decode_boxes(self, preds: Tensor, anchors: Tensor) -> Tensor:
        """Decode the [..., 4] boxes of [..., D] `preds`. If no head predicts boxes, they are the `anchors`."""
        for head, head_preds in self.split_by_head(preds):
            if BOXES in head.fields:
                return head.decode(head_preds, anchors)[BOXES]
        return anchors.expand(*preds.shape[:-1], 4)

    def decode_fields(self, names: Collection[str], preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Decode the fields in `names` from [..., D] `preds` and their `anchors`."""
        if not names:
            return {}
        fields: dict[str, Tensor] = {}
        for head, head_preds in self.split_by_head(preds):
            if any(name in head.fields for name in names):
                fields |= head.decode(head_preds, anchors)
        return {name: fields[name] for name in names}

    def compute_losses(
        self, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches, image_maps: Sequence[Tensor] = ()
    ) -> dict[str, Loss]:
        """Compute the losses of all heads, by name. A name that an earlier head used gets the head's index appended.

        `preds`, `anchors` and `image_maps` are the outputs of `forward`. `matches` pairs the anchors with `targets`.
        """
        values_by_head = dict(zip(self.image_map_heads, image_maps, strict=True))
        losses: dict[str, Loss] = {}
        for index, (head, head_preds) in enumerate(self.split_by_head(preds)):
            head_losses = list(head.loss(head_preds, anchors, targets, matches).items())
            if isinstance(head, ImageMapHead):
                image_map = head.locate_image_map(values_by_head[head])
                head_losses += head.compute_image_map_loss(image_map, head_preds, anchors, targets, matches).items()
            for name, loss in head_losses:
                losses[f"{name}_{index}" if name in losses else name] = loss
        return losses

    def get_column_names(self) -> list[str]:
        """Return the name of each of the D raw outputs."""
        names: list[str] = []
        for index, head in enumerate(self._heads):
            names += head.columns or [f"head {index}, number {column}" for column in range(head.width)]
        return names

    def get_derived_column_names(self) -> list[str]:
        """Return the names of the columns that `append_derived_columns` adds."""
        return [name for head in self._heads for name in head.derived_columns]

    def append_derived_columns(self, preds: Tensor) -> Tensor:
        """Return the [..., D] raw outputs `preds`, followed by the columns that each head's `derive` computes."""
        derived = [head.derive(head_preds) for head, head_preds in self.split_by_head(preds) if head.derived_columns]
        return torch.cat([preds, *derived], -1)

    def check_provides_fields(self, names: Collection[str], config: StageConfig) -> None:
        """Raise `MissingFieldError`, located at the stage `config`, unless all `names` are decoded at each anchor."""
        with config.locate_errors():
            check_decodes_fields(self._heads, names)

    @torch.no_grad()
    def check_can_mirror(self) -> None:
        """Raise `UnsupportedMirrorError` unless the heads and the anchors support `forward_with_mirror`."""
        side = int(self.padded_size(torch.tensor([64, 64]))[0])
        anchors = self.forward_with_mirror(torch.zeros(1, 3, side, side))[1]
        is_symmetric = torch.allclose(anchors[:, ::2].mean(), torch.tensor(side / 2))
        if not is_symmetric or self.receptive_field:
            raise UnsupportedMirrorError(
                "`predict.mirror` needs anchors that are symmetric about the input's centre, and no sliding window."
            )

    def load_pretrained(self) -> None:
        """Load the pretrained weights of every stage that has some."""
        for stage in self._trainable_stages:
            stage.load_pretrained()

    @torch.no_grad()
    def initialise_heads(self, batches: BatchFactory) -> None:
        """Let each head set its starting weights. `batches` is called only for a head that reads training images."""
        self.eval()
        for head in self._heads:
            head.initialise(self._iterate_head_batches(batches))

    @torch.no_grad()
    def transfer_weights(self, earlier: Network, batches: BatchFactory) -> None:
        """Copy the weights and buffers of `earlier`, which has the same stages and may have other classes.

        The heads then initialise the classes that `earlier` lacks, from `batches`, as in `initialise_heads`.
        """
        try:
            self.features.load_state_dict(earlier.features.state_dict())
            for head, earlier_head in zip(self._heads, earlier._heads, strict=True):
                head.transfer_weights(earlier_head)
        except (RuntimeError, ValueError) as error:
            raise ArchitectureMismatchError(
                "--from needs the earlier run's `model`, and this pipeline has other layers.", parameter="from_run"
            ) from error
        self.eval()
        for head, earlier_head in zip(self._heads, earlier._heads, strict=True):
            head.initialise_added_classes(earlier_head, self._iterate_head_batches(batches))

    def get_stage_files(self) -> dict[tuple[str, int, str], Path]:
        """Return the files that the stages were built from, by their key under `model`: slot, index and setting."""
        stages_by_slot: dict[str, Sequence[Trainable]] = {"features": self._features, "heads": self._heads}
        paths = {}
        for slot, stages in stages_by_slot.items():
            for index, stage in enumerate(stages):
                for setting, path in stage.files.items():
                    paths[slot, index, setting] = path
        return paths

    def get_weight_origins(self) -> list[dict[str, str]]:
        """Return the `source` and the `licence` of each stage's pretrained weights."""
        origins = filter(None, [stage.origin() for stage in self._trainable_stages])
        return [{"source": source, "licence": licence} for source, licence in origins]

    def get_pretrained_parameters(self) -> set[Tensor]:
        """Return the parameters of all stages that train at `train.pretrained_lr`."""
        return {parameter for stage in self._trainable_stages for parameter in stage.pretrained_parameters()}

    def get_hidden_weights(self) -> set[Tensor]:
        """Return the weight matrices of all stages' hidden layers."""
        return {weight for stage in self._trainable_stages for weight in stage.hidden_weights()}

    def param_groups(self, train: TrainSection, only: Iterable[Tensor] | None = None) -> list[dict[str, Any]]:
        """Group the trainable parameters, or those in `only`, by the peak learning rate and weight decay in `train`."""
        pretrained_parameters = self.get_pretrained_parameters()
        included_parameters = set(self.parameters() if only is None else only)
        groups = defaultdict(list)
        for parameter in self.parameters():
            if parameter.requires_grad and parameter in included_parameters:
                lr = train.lr * (train.pretrained_lr if parameter in pretrained_parameters else 1)
                weight_decay = train.weight_decay if parameter.ndim > 1 else 0
                groups[lr, weight_decay].append(parameter)
        return [{"params": params, "lr": lr, "weight_decay": decay} for (lr, decay), params in groups.items()]

    def _iterate_head_batches(self, batches: BatchFactory) -> Iterator[HeadBatch]:
        """Run the backbone and the neck on each of `batches`, lazily."""
        for images, targets in batches():
            maps, anchors = self._compute_maps_and_anchors(images)
            yield maps, anchors, targets

    def _compute_maps_and_anchors(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Compute the last feature maps and the [N, 4] anchors of [B, 3, H, W] `images` from 0 to 255."""
        maps = [images.float() / 255]
        for stage in self._features:
            maps = stage(maps)
        grids = [_get_spatial_size(feature_map) for feature_map in maps]
        anchors = self.anchors(grids, _get_spatial_size(images))
        return maps, anchors.to(images.device, non_blocking=images.is_cuda)


def _get_spatial_size(tensor: Tensor) -> Size:
    return tensor.shape[2], tensor.shape[3]


def _flatten_levels(outputs: Iterable[Tensor], width: int) -> Tensor:
    """Join each level's [B, anchors per cell * `width`, H, W] `outputs` into [B, N, `width`]."""
    return torch.cat([output.permute(0, 2, 3, 1).reshape(output.shape[0], -1, width) for output in outputs], 1)
