import multiprocessing
import os
import signal
import subprocess
import sys
from itertools import islice

import pytest
import torch

from muntin.model.run import Run
from muntin.training.components import Components
from muntin.training.hardware import Hardware
from muntin.training.prefetching import count_workers, prefetch_items
from muntin.utils.errors import MissingFileError
from support.training import call_before_each_step

ACCELERATOR = Hardware(torch.device("meta"))


@pytest.fixture
def two_workers(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("only Linux forks workers")
    monkeypatch.setattr("muntin.training.prefetching.count_workers", lambda *_: 2)


def send_sigterm_from_another_process(process_ids):
    subprocess.run(["sh", "-c", 'kill -TERM "$@"; sleep 0.5', "sh", *map(str, process_ids)], check=True)


def test_workers_run_in_separate_process_groups_and_raise_errors_unchanged(two_workers):
    def load_item(index):
        if index == 7:
            raise MissingFileError("a.png: is gone.", path="a.png")
        return index, os.getpid(), os.getpgid(0)

    items = prefetch_items(load_item, 3, 1, ACCELERATOR)
    indices, process_ids, group_ids = zip(*islice(items, 4), strict=True)
    assert indices == (3, 4, 5, 6)
    assert len(set(process_ids) - {os.getpid()}) == 2
    assert os.getpgid(0) not in group_ids
    with pytest.raises(MissingFileError) as error:
        next(items)
    assert (str(error.value), error.value.path) == ("a.png: is gone.", "a.png")


def test_workers_exit_on_sigterm_only_from_their_parent(two_workers):
    items = prefetch_items(lambda _: os.getpid(), 0, 1, ACCELERATOR)
    worker_ids = set(islice(items, 2))
    send_sigterm_from_another_process(worker_ids)
    assert set(islice(items, 20)) == worker_ids

    workers = [child for child in multiprocessing.active_children() if child.pid in worker_ids]
    for worker in workers:
        os.kill(worker.pid, signal.SIGTERM)
        worker.join(timeout=10)
    assert [worker.exitcode for worker in workers] == [0, 0]


@pytest.mark.slow
def test_sigterm_to_the_trainer_and_its_workers_saves_a_checkpoint(two_workers, train, monkeypatch, tmp_path):
    build_loader = Components.build_loader
    earlier_children = set(multiprocessing.active_children())

    def build_prefetching_loader(components, hardware, batch_size, **options):
        return build_loader(components, ACCELERATOR if batch_size == 4 else hardware, batch_size, **options)

    def signal_all_processes(trainer):
        if trainer.step == 12:
            worker_ids = [child.pid for child in set(multiprocessing.active_children()) - earlier_children]
            assert len(worker_ids) == 2
            send_sigterm_from_another_process([*worker_ids, os.getpid()])

    monkeypatch.setattr(Components, "build_loader", build_prefetching_loader)
    with call_before_each_step(signal_all_processes), pytest.raises(KeyboardInterrupt):
        train(steps=100, out=tmp_path / "run", set={"train.batch": 4})
    assert Run(tmp_path / "run").read_checkpoint().state["step"] == 13


def test_worker_count_is_limited_by_the_cores_of_each_process(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 6)
    assert count_workers(item_bytes=1, world_size=2) == (3 if sys.platform == "linux" else 0)


def test_worker_count_is_zero_without_enough_shared_memory():
    assert count_workers(item_bytes=10**15, world_size=1) == 0
