"""One step of all networks, which a GPU replays as one CUDA graph, and the state that resuming needs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from muntin_plugins.pretrained import STRIDES
from pretraining.corpus import INPUT_SIZE, Corpus
from pretraining.losses import LOSS_NAMES, assign_labels, compute_losses
from pretraining.network import PretrainingNetwork, PretrainingOutputs

_WARMUP_FRACTION = 0.02
_COOLDOWN_FRACTION = 0.6
_MIN_LR_FACTOR = 0.005
_TEACHER_WEIGHT = 0.4
_TEACHER_WARMUP_FRACTION = 0.2
_MOSAIC_FRACTION = 0.6
_FINAL_MOSAIC_FRACTION = 0.15
_MOSAIC_END_PROGRESS = 0.88
_MAX_GRADIENT_NORM = 10.0


class PretrainingTrainer:
    """Joint training of `networks` on `corpus`. The first assigns the labels, and is distilled into the others."""

    def __init__(self, networks: list[PretrainingNetwork], corpus: Corpus, batch_size: int, use_compile: bool) -> None:
        device = corpus.class_masks.device
        self.networks = networks
        self._corpus = corpus
        self._batch_size = batch_size
        self._optimisers = [network.build_optimisers() for network in networks]
        self._parameters = [[weight for weight in network.parameters() if weight.requires_grad] for network in networks]
        grids = [(INPUT_SIZE // stride, INPUT_SIZE // stride) for stride in STRIDES]
        self._anchors = networks[0].anchors(grids, (INPUT_SIZE, INPUT_SIZE)).to(device)
        # These are tensors so that a captured CUDA graph reads their current values.
        self._lr_factor = torch.zeros((), device=device)
        self._teacher_weight = torch.zeros((), device=device)
        self._mosaic_fraction = torch.zeros((), device=device)
        self._zero = torch.zeros((), device=device)
        self._loss_sums = torch.zeros(len(networks), len(LOSS_NAMES), device=device)
        self._summed_step_count = 0
        compile_function: Callable[[Any], Any] = partial(torch.compile, dynamic=False, disable=not use_compile)
        for network in networks:  # A backbone folds its frozen layers in its first call, which cannot be compiled.
            network.features[0]([torch.rand(2, 3, 64, 64, device=device)])
        self._forwards = [compile_function(network) for network in networks]
        self._sample_batch = compile_function(corpus.sample_batch)
        self._assign_labels = compile_function(assign_labels)
        self._compute_losses = compile_function(compute_losses)
        self._run_step = self._compute_step

    def prepare_steps(self) -> None:
        """Compile the step and create the optimisers' state, at a learning rate of 0. On a GPU, capture the step."""
        self._mosaic_fraction.fill_(_MOSAIC_FRACTION)
        if not self._anchors.is_cuda:
            self._compute_step()
            return
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):
                self._compute_step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self._compute_step()
        self._run_step = graph.replay
        self._loss_sums.zero_()

    def take_step(self, progress: float) -> None:
        """Train on one batch, at the fraction `progress` of the schedule."""
        ramp = min(progress / _WARMUP_FRACTION, (1 - progress) / _COOLDOWN_FRACTION)
        self._lr_factor.fill_(min(1, _MIN_LR_FACTOR + ramp))
        self._teacher_weight.fill_(_TEACHER_WEIGHT * min(1, progress / _TEACHER_WARMUP_FRACTION))
        self._mosaic_fraction.fill_(_MOSAIC_FRACTION if progress < _MOSAIC_END_PROGRESS else _FINAL_MOSAIC_FRACTION)
        self._run_step()
        self._summed_step_count += 1

    def pop_mean_losses(self) -> Tensor:
        """Return the [networks, losses] means since the last call."""
        means = self._loss_sums.cpu() / max(1, self._summed_step_count)
        self._loss_sums.zero_()
        self._summed_step_count = 0
        return means

    def save_checkpoint(self, path: Path, step: int, seconds: float) -> None:
        """Write the weights, the optimisers' state, `step` and the `seconds` of training to `path`."""
        state = {key: tensor.to("cpu", copy=True).contiguous() for key, tensor in self._get_state().items()}
        save_atomically(state | {"step": torch.tensor(step), "seconds": torch.tensor(seconds)}, path)

    def load_checkpoint(self, path: Path) -> tuple[int, float]:
        """Restore the state after `prepare_steps`, and return the step and the seconds of training."""
        stored = load_file(path)
        for key, tensor in self._get_state().items():
            tensor.copy_(stored[key])
        return int(stored["step"]), float(stored["seconds"])

    def _get_state(self) -> dict[str, Tensor]:
        """Return the tensors of all networks and optimisers, uncopied, by their checkpoint keys."""
        state: dict[str, Tensor] = {}
        for network, optimisers in zip(self.networks, self._optimisers, strict=True):
            state |= network.state_dict(prefix=f"{network.name}/")
            for parameter_name, parameter in network.named_parameters():
                for optimiser in optimisers:
                    for name, tensor in optimiser.state.get(parameter, {}).items():
                        state[f"{network.name}/{parameter_name}/{name}"] = tensor
        return state

    def _compute_step(self) -> None:
        """Sample a batch, and update each network on it."""
        device = self._anchors.device
        with torch.no_grad():
            batch = self._sample_batch(self._batch_size, self._mosaic_fraction)
        for index, forward in enumerate(self._forwards):
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda", cache_enabled=False):
                outputs = forward(batch.images, batch.set_indices, batch.is_truncated)
            if index == 0:
                teacher_outputs = PretrainingOutputs(*(tensor.detach() for tensor in outputs))
                assignment = self._assign_labels(teacher_outputs, batch, self._anchors, self._corpus.class_masks)
            teacher_weight = self._teacher_weight if index else self._zero
            losses = self._compute_losses(outputs, assignment, batch.features, teacher_weight)
            self.networks[index].zero_grad()
            losses.sum().backward()
            self._loss_sums[index] += losses.detach()
            self._update_weights(self._parameters[index], self._optimisers[index])

    @torch.no_grad()
    def _update_weights(self, parameters: list[Any], optimisers: list[torch.optim.Optimizer]) -> None:
        """Clip the gradients of `parameters`, step `optimisers`, and scale the update by the learning rate factor.

        A CUDA graph fixes each learning rate. An update is linear in it, so the schedule scales the update instead.
        """
        torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
        previous = torch._foreach_mul(parameters, 1)
        for optimiser in optimisers:
            optimiser.step()
        torch._foreach_sub_(parameters, previous)
        torch._foreach_mul_(parameters, self._lr_factor)
        torch._foreach_add_(parameters, previous)


def save_atomically(tensors: dict[str, Tensor], path: Path) -> None:
    """Write `tensors` as a .safetensors file, so that an interruption never leaves a partial file at `path`."""
    partial_path = path.with_suffix(".partial")
    save_file(tensors, partial_path)
    partial_path.replace(path)
