"""Distil the backbone of the `nano` preset from the default backbone. It needs no labels and no GPU.

    python -m pretraining.distil CORPUS_DIRECTORY WEIGHTS_DIRECTORY OUTPUT_DIRECTORY --steps 10000

WEIGHTS_DIRECTORY holds timm's .safetensors file of the default backbone, under its model name. The same command
resumes an interrupted run from OUTPUT_DIRECTORY.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from muntin.model import Level
from muntin_plugins.features.nano import NANO
from muntin_plugins.features.timm import Timm
from muntin_plugins.optimisers.muon import Muon
from pretraining.trainer import save_atomically

TEACHER = "mobilenetv4_conv_small.e2400_r224_in1k"
_LOSS_WEIGHTS = {4: 0.1, 8: 0.4, 16: 1.0, 32: 0.7}
"""The weight of each feature map's loss, by its stride."""
_INPUT_SIZE, _BATCH_SIZE = 128, 16
_MIN_CROP_FRACTION = 0.35
_COCO_FRACTION = 0.6
_LEARNING_RATE, _WEIGHT_DECAY = 1e-2, 0.02
_WARMUP, _COOLDOWN = 0.01, 0.7
_CHECKPOINT_INTERVAL = 250


class EncodedImages:
    """The corpus's images without their labels. They stay encoded in memory, and are decoded when they are sampled."""

    def __init__(self, corpus_directory: Path) -> None:
        self._contents: list[bytes] = []
        is_coco = []
        for shard_path in sorted(corpus_directory.glob("shard-*.npz")):
            shard = dict(np.load(shard_path))
            excluded = np.load(shard_path.with_name(shard_path.name.replace("shard", "excluded")).with_suffix(".npy"))
            for row in np.flatnonzero(~excluded):
                start, stop = shard["content_offsets"][row : row + 2]
                self._contents.append(shard["contents"][start:stop].tobytes())
                is_coco.append(shard["set_indices"][row] == 0)
        coco_count = sum(is_coco)
        other_count = len(is_coco) - coco_count
        weights = np.where(is_coco, _COCO_FRACTION / max(1, coco_count), (1 - _COCO_FRACTION) / max(1, other_count))
        self._probabilities = weights / weights.sum()

    def sample_batch(self, step: int) -> Tensor:
        """Return [B, 3, S, S] random square crops with values from 0 to 1. They depend only on `step`."""
        rng = np.random.default_rng(step)
        crops = []
        for index in rng.choice(len(self._contents), _BATCH_SIZE, p=self._probabilities):
            image = Image.open(io.BytesIO(self._contents[index])).convert("RGB")
            side = min(image.size) * rng.uniform(_MIN_CROP_FRACTION, 1)
            left = rng.uniform(0, image.width - side)
            top = rng.uniform(0, image.height - side)
            region = (left, top, left + side, top + side)
            crop = np.asarray(image.resize((_INPUT_SIZE, _INPUT_SIZE), Image.Resampling.BILINEAR, region))
            crops.append(crop[:, ::-1] if rng.random() < 0.5 else crop)
        return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 255


class Distillation(nn.Module):
    """A student backbone, whose feature maps regress the teacher's through one linear projection each."""

    def __init__(self, teacher_weights_path: Path) -> None:
        super().__init__()
        image_levels = [Level(channels=3, stride=1, offset=0.5)]
        self.teacher = Timm(image_levels, name=TEACHER, weights=teacher_weights_path, freeze=32)
        self.teacher.load_pretrained()
        self.student = Timm(image_levels, name=NANO, pretrained=False)
        self._level_indices = [
            index for index, level in enumerate(self.teacher.levels) if level.stride in _LOSS_WEIGHTS
        ]
        self.projections = nn.ModuleList()
        self.target_norms = nn.ModuleList()
        for index in self._level_indices:
            teacher_channels = self.teacher.levels[index].channels
            self.projections.append(nn.Conv2d(self.student.levels[index].channels, teacher_channels, 1))
            self.target_norms.append(nn.BatchNorm2d(teacher_channels, affine=False))

    def forward(self, images: Tensor) -> Tensor:
        """Return the fraction of each teacher map's variance that the student misses on [B, 3, S, S] `images`."""
        with torch.no_grad():
            teacher_maps = self.teacher([images])
        student_maps = self.student([images])
        losses = []
        for index, projection, norm in zip(self._level_indices, self.projections, self.target_norms, strict=True):
            losses.append(functional.mse_loss(projection(student_maps[index]), norm(teacher_maps[index])))
        return torch.stack(losses)


def run_distillation(model: Distillation, images: EncodedImages, output_directory: Path, step_count: int) -> None:
    """Train `model` up to `step_count` steps, and save a checkpoint and nano.safetensors in `output_directory`."""
    convolutions = [layer for layer in model.student.modules() if isinstance(layer, nn.Conv2d)]
    muon_weights = [layer.weight for layer in convolutions if layer.groups == 1]
    other_weights = [
        weight for weight in model.parameters() if weight.requires_grad and weight not in set(muon_weights)
    ]
    optimisers = [
        Muon([{"params": muon_weights, "weight_decay": _WEIGHT_DECAY}], torch.float32),
        torch.optim.AdamW(other_weights, betas=(0.9, 0.99), weight_decay=0, fused=True),
    ]
    checkpoint_path = output_directory / "checkpoint.safetensors"
    first_step = 0
    if checkpoint_path.exists():  # The optimisers' moments span only tens of steps, so they are not stored.
        state = load_file(checkpoint_path)
        first_step = int(state.pop("step"))
        model.load_state_dict(state)
    model.to(memory_format=torch.channels_last).train()
    loss_weights = torch.tensor(list(_LOSS_WEIGHTS.values()))
    recent_losses = []
    for step in range(first_step + 1, step_count + 1):
        warmup_factor = (step - first_step) / (_WARMUP * step_count)
        cooldown_factor = (1 - (step - 1) / step_count) / _COOLDOWN
        losses = model(images.sample_batch(step))
        model.zero_grad()
        (losses @ loss_weights).backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(1, warmup_factor, cooldown_factor)
            optimiser.step()
        recent_losses.append(losses.detach())
        if step % _CHECKPOINT_INTERVAL == 0 or step == step_count:
            print(f"Step {step}:", *(f"{loss:.3f}" for loss in torch.stack(recent_losses).mean(0)), flush=True)
            recent_losses.clear()
            save_atomically(_copy_state(model) | {"step": torch.tensor(step)}, checkpoint_path)
            backbone_state = _copy_state(model.student.body)
            halved_state = {key: value.half() if value.ndim == 4 else value for key, value in backbone_state.items()}
            save_atomically(halved_state, output_directory / "nano.safetensors")


def _copy_state(module: nn.Module) -> dict[str, Tensor]:
    return {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in module.state_dict().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("corpus_directory", "weights_directory", "output_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    model = Distillation(options.weights_directory / f"{TEACHER}.safetensors")
    run_distillation(model, EncodedImages(options.corpus_directory), options.output_directory, options.steps)


if __name__ == "__main__":
    main()
