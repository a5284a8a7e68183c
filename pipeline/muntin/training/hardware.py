"""Where training runs: the device, its precision, and the other processes that torchrun started."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module

import torch
from torch import Tensor, distributed, nn

# The parameter numbers of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


@dataclass(frozen=True)
class Hardware:
    """A device, the autocast `dtype` to train in, and this process's `rank` among `world_size` processes."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    rank: int = 0
    world_size: int = 1

    def __str__(self) -> str:
        dtype_name = str(self.dtype).removeprefix("torch.")
        process_note = f", in {self.world_size} processes" if self.world_size > 1 else ""
        return f"{self.device.type} in {dtype_name}{process_note}"

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, the only process that writes files and logs."""
        return self.rank == 0

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def move_module(self, module: nn.Module) -> None:
        """Move `module` to the device in place, in the fastest memory format.

        On a CPU in bfloat16, convolutions that are slow in that precision are made to train in float32.
        """
        memory_format = torch.contiguous_format if self.device.type == "mps" else torch.channels_last
        module.to(self.device, memory_format=memory_format)  # type: ignore[call-overload]
        if self.device.type == "cpu" and self.dtype == torch.bfloat16:
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d) and _is_slow_in_bfloat16(layer):
                    layer.forward = partial(_convolve_in_float32, layer)  # type: ignore[method-assign]

    def move_images(self, images: Tensor) -> Tensor:
        """Return the batch `images` on the device."""
        if self.device.type == "mps":
            images = images.contiguous()  # MPS has had bugs in the backward pass of channels-last tensors.
        return images.to(self.device, non_blocking=self.is_cuda)

    def seed_generators(self, seed: int) -> None:
        """Seed torch's default random number generators of the CPU and the accelerators with `seed`."""
        for generator in [torch.default_generator, *torch.cuda.default_generators]:
            generator.manual_seed(seed)
        if self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def autocast(self) -> AbstractContextManager[object]:
        """Return a context in which operations run in `dtype`."""
        return torch.autocast(self.device.type, self.dtype) if self.dtype != torch.float32 else nullcontext()

    def all_reduce_sum(self, values: Tensor) -> Tensor:
        """Return the elementwise sum of `values` over all processes. Every process must call this."""
        if self.world_size > 1:
            values = values.clone()
            distributed.all_reduce(values)
        return values

    def all_reduce_any(self, flag: bool) -> bool:
        """Return whether `flag` is true in any process. Every process must call this."""
        return bool(self.all_reduce_sum(torch.tensor(float(flag))))


def get_process_rank() -> int:
    """Return this process's rank under torchrun, or 0. It needs no process group."""
    return int(os.environ.get("RANK", 0)) if distributed.is_torchelastic_launched() else 0


@contextmanager
def use_hardware(hardware: Hardware) -> Iterator[Hardware]:
    """Prepare the process to train on `hardware`, and yield it.

    Under torchrun, join the process group for the duration, and yield `hardware` with its rank and world size.
    """
    if hardware.device.type == "cpu":
        _retain_freed_memory()
    if not distributed.is_torchelastic_launched():
        yield hardware
        return
    # The optimisers import this lazily. It would then keep the process group alive, whose threads abort the exit.
    import_module("torch.distributed.nn")
    distributed.init_process_group("cpu:gloo,cuda:nccl" if hardware.is_cuda else "gloo")
    try:
        distributed.barrier()
        yield replace(hardware, rank=distributed.get_rank(), world_size=distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _retain_freed_memory() -> None:
    """Stop glibc from returning large blocks to the system after each step, which causes page faults in the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)


def _is_slow_in_bfloat16(convolution: nn.Conv2d) -> bool:
    """Return whether the gradients of `convolution` on a CPU take up to 100 times as long as in float32."""
    is_strided = max(convolution.stride) > 1
    trains_large_kernel = max(convolution.kernel_size) > 3 and convolution.weight.requires_grad
    return convolution.groups > 1 and (is_strided or trains_large_kernel)


def _convolve_in_float32(convolution: nn.Conv2d, maps: Tensor) -> Tensor:
    """Apply `convolution` to `maps`, with autocast disabled if either needs a gradient."""
    forward = type(convolution).forward
    if not (maps.requires_grad or convolution.weight.requires_grad):
        return forward(convolution, maps)
    with torch.autocast("cpu", enabled=False):
        return forward(convolution, maps.float()).to(maps.dtype)
