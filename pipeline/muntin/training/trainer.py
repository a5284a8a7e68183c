"""One training step, and all the state that the next one depends on."""

import gc
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from muntin.config.pipeline import TrainSection
from muntin.model import Assigner, Loss, Network, Optimiser, Targets
from muntin.training.errors import DivergenceError
from muntin.training.hardware import Hardware
from muntin.training.loader import BatchLoader, TrainingBatch
from muntin.training.losses import compute_losses
from muntin.training.schedule import TrainingSchedule
from muntin.utils.openmp import pin_current_thread

INITIAL_LOSS_SCALE = 1024.0
"""The factor by which the loss is scaled at the first step in float16."""
_EMA_WINDOW_FRACTION = 0.1  # The EMA averages over about this fraction of the steps so far.
_MAX_GRADIENT_NORM = 10.0


class Trainer:
    """Takes training steps on a network, and maintains the exponential moving average (EMA) of its weights.

    Args:
        network: The network. It is moved to the device, and put in training mode.
        assigner: The label assignment stage.
        optimiser: The stage that builds the torch optimisers and gives the learning-rate schedule.
        loader: The source of batches.
        settings: The budget, the learning rate and the seed.
        hardware: The device. With several processes, DistributedDataParallel combines their gradients.
    """

    def __init__(
        self,
        network: Network,
        assigner: Assigner,
        optimiser: Optimiser,
        loader: BatchLoader,
        settings: TrainSection,
        hardware: Hardware,
    ) -> None:
        self.hardware = hardware
        self.schedule = TrainingSchedule(settings, optimiser.lr_factor)
        self._settings = settings
        self._loader = loader
        self._batch_iterator: Iterator[TrainingBatch] | None = None

        hardware.move_module(network)
        self._network = network.train()
        self.trainable_parameters: list[Tensor] = [weight for weight in network.parameters() if weight.requires_grad]
        self._loss_module: nn.Module = _LossModule(network, assigner, hardware)
        if hardware.world_size > 1:
            self._loss_module = _distribute_module(self._loss_module, hardware)

        # The range of float16 is too small for gradients unless the loss is scaled up, and for an optimiser's sums.
        is_float16 = hardware.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(hardware.device.type, INITIAL_LOSS_SCALE, enabled=is_float16)
        optimiser_dtype = torch.float32 if is_float16 else hardware.dtype
        self._optimisers = optimiser.build(network, settings, optimiser_dtype)
        self._param_groups = [group for instance in self._optimisers for group in instance.param_groups]
        self._peak_lrs = [group["lr"] for group in self._param_groups]

        self._weights = network.state_dict()
        self.ema_weights = {name: tensor.clone() for name, tensor in self._weights.items()}
        """The EMA of the state dict, which is what the trained model predicts with."""
        frozen_names = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}
        averaged_names = [
            name for name, tensor in self._weights.items() if tensor.is_floating_point() and name not in frozen_names
        ]
        self._averaged_tensors = [self._weights[name] for name in averaged_names]
        self._ema_tensors = [self.ema_weights[name] for name in averaged_names]

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return self.schedule.step

    def take_step(self) -> dict[str, float]:
        """Train on the next batch. Return its learning rate as "lr", its total as "loss", and each loss term."""
        start_time = time.perf_counter()
        lr_factor = self.schedule.lr_factor
        if self._batch_iterator is None:
            self._batch_iterator = self._loader.iterate_batches(self.step)
        images, targets = next(self._batch_iterator)

        with pin_current_thread() if self.hardware.device.type == "cpu" else nullcontext():
            loss_tensors = self.compute_gradients(images, targets)
            norm_tensor = torch.nn.utils.clip_grad_norm_(self.trainable_parameters, _MAX_GRADIENT_NORM)
            # Reading all values at once makes this the step's only synchronisation with a GPU.
            *loss_values, gradient_norm = torch.stack([*loss_tensors.values(), norm_tensor]).tolist()
            losses = dict(zip(loss_tensors, loss_values, strict=True))
            has_overflowed = self.scaler.is_enabled() and not math.isfinite(gradient_norm)
            self._check_finite(losses, 0 if has_overflowed else gradient_norm)

            for group, peak_lr in zip(self._param_groups, self._peak_lrs, strict=True):
                group["lr"] = lr_factor * peak_lr
            if not has_overflowed:
                for optimiser in self._optimisers:
                    optimiser.step()
            self.scaler.update()
            self.schedule.step += 1
            ema_weight = min(1, 1 / (_EMA_WINDOW_FRACTION * self.step))
            torch._foreach_lerp_(self._ema_tensors, self._averaged_tensors, ema_weight)

        # The duration is averaged over the processes, so that they all exhaust a budget of time at the same step.
        total_duration = self.hardware.all_reduce_sum(torch.tensor(time.perf_counter() - start_time))
        self.schedule.seconds += total_duration.item() / self.hardware.world_size
        return {"lr": lr_factor * self._settings.lr, "loss": sum(losses.values()), **losses}

    def compute_gradients(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Set the parameters' gradients for a batch, and return each loss term as a scalar on the device.

        `images`, [B, 3, H, W], and `targets` are this process's shard. The results are those of the whole batch.
        """
        hardware = self.hardware
        # A plugin may use dropout, which must draw the same numbers after a resume.
        hardware.seed_generators(hash((self._settings.seed, self.step, hardware.rank)))
        losses: dict[str, Loss] = self._loss_module(hardware.move_images(images), targets.to(hardware.device))
        normalisers = torch.stack([loss.normaliser.detach().float() for loss in losses.values()])
        totals = torch.stack([loss.total for loss in losses.values()])
        means = totals / hardware.all_reduce_sum(normalisers).clamp(min=1)

        for parameter in self.trainable_parameters:
            parameter.grad = None
        # DistributedDataParallel averages the gradients, but each process holds one part of a sum.
        self.scaler.scale(means.sum() * hardware.world_size).backward()
        for optimiser in self._optimisers:
            self.scaler.unscale_(optimiser)
        return dict(zip(losses, hardware.all_reduce_sum(means.detach()), strict=True))

    def close(self) -> None:
        """Stop the loader's workers, and release the process group."""
        self._batch_iterator = None
        if isinstance(self._loss_module, DistributedDataParallel):
            self._loss_module = self._loss_module.module
            gc.collect()  # The wrapper is in a reference cycle, and a process group that outlives it aborts the exit.

    @contextmanager
    def use_ema_weights(self) -> Iterator[None]:
        """Give the network the EMA weights and put it in evaluation mode, until the context exits."""
        training_tensors = [tensor.clone() for tensor in self._averaged_tensors]
        torch._foreach_copy_(self._averaged_tensors, self._ema_tensors)
        self._network.eval()
        try:
            yield
        finally:
            torch._foreach_copy_(self._averaged_tensors, training_tensors)
            self._network.train()

    def get_state(self) -> dict[str, Tensor]:
        """Return everything besides `ema_weights` that `load_state` needs to resume exactly."""
        state = {f"current/{name}": tensor for name, tensor in self._weights.items()}
        for index, (_, parameter_state) in enumerate(self._list_optimiser_states()):
            for name, tensor in parameter_state.items():
                state[f"optimiser/{index}/{name}"] = tensor
        scalars = {"seconds": self.schedule.seconds, "early_cooldown_from": self.schedule.early_cooldown_start}
        scalars |= {f"scaler/{name}": value for name, value in self.scaler.state_dict().items()}
        state |= {name: torch.tensor(value, dtype=torch.float64) for name, value in scalars.items()}
        state["step"] = torch.tensor(self.step)
        return state

    def load_state(self, ema_weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        """Resume from a checkpoint's `ema_weights`, and its `state` from `get_state`."""
        self.schedule.step = int(state["step"])
        self.schedule.seconds = float(state["seconds"])
        self.schedule.early_cooldown_start = float(state["early_cooldown_from"])

        scaler_state = self.scaler.state_dict()
        for name, initial_value in scaler_state.items():
            if f"scaler/{name}" in state:  # A run that stopped in another precision has no loss scale.
                scaler_state[name] = type(initial_value)(state[f"scaler/{name}"])
        self.scaler.load_state_dict(scaler_state)

        for name, tensor in self._weights.items():
            tensor.copy_(state[f"current/{name}"])
            self.ema_weights[name].copy_(ema_weights[name])

        optimiser_states = self._list_optimiser_states()
        for key, tensor in state.items():
            if not key.startswith("optimiser/"):
                continue
            _, index, name = key.split("/")
            parameter, parameter_state = optimiser_states[int(index)]
            if tensor.shape == parameter.shape:
                # The fused kernel needs a moment in its parameter's memory format, which the file does not keep.
                parameter_state[name] = torch.empty_like(parameter).copy_(tensor)
            else:
                parameter_state[name] = tensor.to(parameter.device)

    def _list_optimiser_states(self) -> list[tuple[Tensor, dict[str, Tensor]]]:
        """Return each trainable parameter with its optimiser's mutable state for it, in a stable order."""
        states = []
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                states += [(parameter, optimiser.state[parameter]) for parameter in group["params"]]
        return states

    def _check_finite(self, losses: dict[str, float], gradient_norm: float) -> None:
        """Raise `DivergenceError` if any of `losses`, or `gradient_norm`, is infinite or NaN."""
        causes = [f"the {name} loss" for name, value in losses.items() if not math.isfinite(value)]
        if causes or not math.isfinite(gradient_norm):
            raise DivergenceError(
                f"Training stopped: {' and '.join(causes) or 'the gradient'} is not finite at step {self.step + 1}. "
                f"Try a lower learning rate: --set train.lr={self._settings.lr / 10:g}.",
                step=self.step + 1,
            )


class _LossModule(nn.Module):
    """A network and its losses as one module, so that DistributedDataParallel sees parameters that only a loss uses."""

    def __init__(self, network: Network, assigner: Assigner, hardware: Hardware) -> None:
        super().__init__()
        self.network = network
        self._assigner = assigner
        self._hardware = hardware

    def forward(self, images: Tensor, targets: Targets) -> dict[str, Loss]:
        """Return the loss terms by name, for `images`, [B, 3, H, W], and their `targets`."""
        with self._hardware.autocast():
            preds, anchors, *image_maps = self.network(images)
        return compute_losses(self.network, self._assigner, preds, anchors, targets, image_maps)


def _distribute_module(module: nn.Module, hardware: Hardware) -> DistributedDataParallel:
    """Wrap `module` so that its gradients are averaged over the processes of `hardware`. Buffers stay per process."""
    # A stage may leave parameters unused in a step. torch warns about searching for them unless one always is.
    module.register_parameter("unused", nn.Parameter(torch.zeros(1, device=hardware.device)))
    return DistributedDataParallel(module, forward_sync_buffers=False, find_unused_parameters=True)
