"""Training in two processes under torchrun."""

import json
import subprocess
import sys

import pytest

from muntin.model.run import Run
from support.pipelines import write_pipeline
from support.training import assert_same_checkpoints

TORCHRUN_COMMAND = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]

# BatchNorm and hard negative mining see only one process's shard of a batch, so this pipeline has neither.
PIPELINE = {
    "model": {
        "features": [{"use": "overfeat", "widths": [4, 16, 16]}],
        "anchors": "grid",
        "heads": ["classify_localize"],
        "size": 32,
    },
    "train": {"steps": 8, "batch": 5, "precision": "float32", "device": "cpu", "lr": 1e-3},
}

# A thread of the process group that outlives the training would abort the interpreter's exit.
TRAIN_AND_CHECK_THREADS = """
import sys
from pathlib import Path
import muntin
muntin.train(sys.argv[1], pipeline=sys.argv[2], out=sys.argv[3])
assert not any("gloo" in path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
"""


@pytest.mark.slow
def test_two_processes_learn_the_weights_of_one_and_release_their_process_group(train, blobs, tmp_path):
    (tmp_path / "shared").mkdir()
    pipeline_path = write_pipeline(tmp_path / "shared", PIPELINE)
    distributed_run = Run(tmp_path / "distributed")
    script = [sys.executable, "-c", TRAIN_AND_CHECK_THREADS, blobs, pipeline_path, distributed_run.directory]
    process = subprocess.run([*TORCHRUN_COMMAND, "--no-python", *script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "in 2 processes" in process.stderr
    assert "find_unused_parameters" not in process.stderr
    assert distributed_run.model.exists()

    single_run = train(pipeline=pipeline_path)
    assert_same_checkpoints(distributed_run, single_run, tolerance=2e-4)
    actual_loss = json.loads(distributed_run.metrics_log_path.read_text())["loss"]
    expected_loss = json.loads(single_run.metrics_log_path.read_text())["loss"]
    assert actual_loss == pytest.approx(expected_loss, rel=1e-3)
