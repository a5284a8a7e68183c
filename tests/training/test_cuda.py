"""Training on a real GPU. `test_trainer.py` has what a CPU can show of it."""

import warnings

import pytest
import torch
from safetensors.torch import load_file

from support.training import DISTINCT_PRESETS, call_before_each_step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")


@pytest.mark.parametrize("preset", DISTINCT_PRESETS)
def test_preset_passes_its_trial_and_synchronises_once_per_step(build_preset, preset):
    components = build_preset(preset, **{"train.device": "auto"})
    with components.open_hardware() as hardware:
        assert hardware.is_cuda
        trainer = components.build_trainer(hardware)
        for _ in range(10):  # This passes the batches that are loaded before the workers start.
            trainer.take_step()
        with warnings.catch_warnings(record=True) as recorded_warnings:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            trainer.take_step()
            torch.cuda.set_sync_debug_mode("default")
        trainer.close()
    sync_locations = [
        f"{warning.filename}:{warning.lineno}"
        for warning in recorded_warnings
        if "called a synchronizing" in str(warning.message)
    ]
    assert len(sync_locations) == 1, sync_locations


@pytest.mark.parametrize("precision", ["bfloat16", "float16", "float32"])
def test_stopped_run_resumes_and_is_exported(interrupted, cli, precision):
    hardware_names = set()
    with call_before_each_step(lambda trainer: hardware_names.add(str(trainer.hardware))):
        run = interrupted(steps=20, export=True, set={"train.device": "cuda", "train.precision": precision})
        status, _, _ = cli("train", "--resume", run.directory)
    assert status == 0
    assert hardware_names == {f"cuda in {precision}"}
    assert run.model.exists()
    assert all(tensor.isfinite().all() for tensor in load_file(run.checkpoint_path).values())
