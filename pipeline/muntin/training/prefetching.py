"""Loading batches ahead of an accelerator, in torch's worker processes."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import count

import torch
from torch.utils.data import DataLoader, Dataset

from muntin.training.hardware import Hardware
from muntin.utils.errors import MuntinError
from muntin.utils.parallel import map_in_threads

_MAX_WORKER_COUNT = 8
_FALLBACK_THREAD_COUNT = 4


def prefetch_items[Item](
    load_item: Callable[[int], Item], first_index: int, item_bytes: int, hardware: Hardware
) -> Iterator[Item]:
    """Yield `load_item(first_index)`, `load_item(first_index + 1)` and so on, computed ahead in worker processes.

    `item_bytes` is the approximate size of one item. If `count_workers` allows none for `hardware`, threads are used.
    """
    worker_count = count_workers(item_bytes, hardware.world_size)
    if not worker_count:
        yield from map_in_threads(load_item, count(first_index), _FALLBACK_THREAD_COUNT)
        return
    loader = DataLoader(
        _FunctionDataset(load_item),
        batch_size=None,
        sampler=count(first_index),
        num_workers=worker_count,
        prefetch_factor=1,
        pin_memory=hardware.is_cuda,
        worker_init_fn=_initialise_worker,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # Otherwise the loader would draw its seed from the training's random stream.
    )
    # Slurm and systemd send SIGTERM to every process of a job. The workers inherit this mask, and so survive it.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        items = iter(loader)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    for item in items:
        if isinstance(item, MuntinError):
            raise item
        yield item


def count_workers(item_bytes: int, world_size: int) -> int:
    """Return how many workers each of `world_size` processes may start, for items of `item_bytes`.

    The limits are the cores and the free shared memory, of which containers often have little. Only Linux can fork
    safely. Elsewhere the result is 0, because a worker would have to copy the image cache and rerun the user's script.
    """
    if sys.platform != "linux":
        return 0
    core_limit = (os.process_cpu_count() or 1) // world_size
    shared_memory_limit = shutil.disk_usage("/dev/shm").free // (2 * item_bytes * world_size) - 2
    return max(0, min(_MAX_WORKER_COUNT, core_limit, shared_memory_limit))


class _FunctionDataset[Item](Dataset[Item | MuntinError]):
    """A dataset whose item at an index is `load_item(index)`, or the `MuntinError` that this call raises."""

    def __init__(self, load_item: Callable[[int], Item]) -> None:
        self._load_item = load_item

    def __getitem__(self, index: int) -> Item | MuntinError:
        try:
            return self._load_item(index)
        except MuntinError as error:  # If it were raised here, the DataLoader would add a traceback to its message.
            return error


def _initialise_worker(_worker_id: int) -> None:
    """Make this worker ignore Ctrl-C and any SIGTERM but its parent's, and disable OpenCV's threads."""
    # Ctrl-C signals the whole process group, but the training must first finish its step and save.
    os.setpgid(0, 0)
    threading.Thread(target=_exit_on_sigterm_from_parent, daemon=True).start()
    opencv = sys.modules.get("cv2")
    if opencv:
        opencv.setNumThreads(0)


def _exit_on_sigterm_from_parent() -> None:
    """Block until the parent sends SIGTERM, and then exit. The DataLoader ends a worker this way, and waits for it."""
    if sys.platform == "linux":
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            continue
        os._exit(0)
