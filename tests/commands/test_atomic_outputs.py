"""No command leaves a partial output under its final name."""

import errno
import json
import ntpath
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

import muntin
from muntin.inference.options import PredictionOptions
from muntin.inference.predictor import Predictor
from muntin.io.errors import FileWriteError
from support.blobs import draw_blob_image
from support.files import write_video
from support.paths import MUNTIN_COMMAND

# Past the size limit, a write fails as on a full disk if SIGXFSZ is ignored. Otherwise the signal kills the process.
SIZE_LIMITED_MAIN = """
import resource, signal, sys
from muntin.cli.main import main
limit, action, *arguments = sys.argv[1:]
signal.signal(signal.SIGXFSZ, getattr(signal, action))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), resource.RLIM_INFINITY))
main(arguments)
"""


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def paths(trained, blobs, tmp_path_factory):
    """The path that replaces each placeholder in a command."""
    frames = [draw_blob_image([(0, 30, 40, 15)], seed=seed) for seed in range(60)]
    video_path = write_video(tmp_path_factory.mktemp("video") / "a.mkv", frames)
    return {"MODEL": trained.model, "LABELS": blobs, "IMAGES": blobs.parent, "VIDEO": video_path}


def run_with_size_limit(limit, signal_action, command, paths, directory):
    """Run `command` in `directory`, with files limited to `limit` bytes and `signal_action` for SIGXFSZ."""
    arguments = [paths.get(word, word) for word in command.split()]
    launcher = [sys.executable, "-B", "-c", SIZE_LIMITED_MAIN, str(limit), signal_action]
    return subprocess.run([*launcher, *arguments], cwd=directory, capture_output=True, text=True, timeout=200)


def list_files(directory):
    return [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]


LIMITS_AND_COMMANDS = [
    (1000, "predict MODEL IMAGES --out out.jsonl"),
    (1000, "predict MODEL IMAGES --format yolo --out out"),
    (1000, "predict MODEL VIDEO --draw out"),
    *(
        mark_slow(1000, f"predict MODEL IMAGES --format {name} --out out")
        for name in ("coco", "csv", "label_studio", "deeplabcut")
    ),
    mark_slow(1000, "predict MODEL VIDEO --out out.jsonl --draw out"),
    *(mark_slow(limit, "predict MODEL VIDEO --draw out") for limit in (10, 30_000)),
    mark_slow(1000, "predict MODEL IMAGES --draw out"),
    mark_slow(1000, "convert LABELS --to coco --out out.json"),
    mark_slow(1000, "convert LABELS --to yolo --out out"),
    mark_slow(1000, "convert LABELS --to yolo --out ."),
    mark_slow(1000, "check LABELS --draw out"),
    mark_slow(1000, "anchors --image-size 300x200 --sizes 0.5 --ratios 1,2 --draw out.png"),
    mark_slow(600, "plugins new out --kind head"),
    mark_slow(400_000, "batch MODEL IMAGES IMAGES --min-score 0 --out out.jsonl"),
    mark_slow(400_000, "batch MODEL IMAGES IMAGES IMAGES --min-score 0 --out out.parquet"),
]


@pytest.mark.parametrize(("limit", "command"), LIMITS_AND_COMMANDS)
def test_full_disk_gives_one_error_and_leaves_no_file(paths, tmp_path, limit, command):
    process = run_with_size_limit(limit, "SIG_IGN", command, paths, tmp_path)
    assert (process.returncode, list_files(tmp_path)) == (1, []), process.stderr
    assert process.stderr.endswith(f": {os.strerror(errno.EFBIG)}.\n")
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(("limit", "command"), LIMITS_AND_COMMANDS)
def test_kill_during_write_leaves_only_partial_files(paths, tmp_path, limit, command):
    process = run_with_size_limit(limit, "SIG_DFL", command, paths, tmp_path)
    assert process.returncode == -signal.SIGXFSZ, process.stderr
    assert [name for name in list_files(tmp_path) if ".partial" not in name] == []


def test_failed_row_output_leaves_no_truncated_drawing(paths, tmp_path):
    with pytest.raises(FileWriteError, match=os.strerror(errno.ENOSPC)):
        muntin.label(paths["MODEL"], paths["VIDEO"], format="jsonl", out="/dev/full", draw=tmp_path)
    assert list_files(tmp_path) == []


def test_stopping_iteration_early_keeps_the_drawn_frames(paths, tmp_path):
    predictor = Predictor(paths["MODEL"], [paths["VIDEO"]], PredictionOptions(draw=tmp_path))
    for _, detections in predictor.iterate_results():
        if detections.frame == 2:
            break
    with av.open(tmp_path / "a.mp4") as drawn_video:
        assert len(list(drawn_video.decode())) == 3


def test_output_to_stdout_appends_when_it_is_a_file(trained, blobs, tmp_path):
    image_path = blobs.with_name("1.png")
    log_path = tmp_path / "log"
    log_path.write_text("before\n")
    with log_path.open("a") as log_file:
        arguments = ["predict", trained.model, image_path, "--format", "coco", "--out", "/dev/stdout"]
        subprocess.run([*MUNTIN_COMMAND, *arguments], stdout=log_file, check=True)
    first_line, labels_line = log_path.read_text().splitlines()
    assert first_line == "before"
    assert json.loads(labels_line)["images"][0]["file_name"] == str(image_path)


def test_output_to_fifo_does_not_replace_it(trained, blobs, tmp_path):
    fifo_path = tmp_path / "pipe"
    os.mkfifo(fifo_path)
    with ThreadPoolExecutor() as executor:
        content = executor.submit(fifo_path.read_text)
        muntin.label(trained.model, blobs.with_name("1.png"), format="jsonl", out=fifo_path)
    assert json.loads(content.result())["detections"]
    assert fifo_path.is_fifo()


def test_image_on_another_drive_gets_an_absolute_path(trained, blobs, tmp_path, monkeypatch):
    image_path = blobs.with_name("1.png")
    monkeypatch.setattr(os.path, "relpath", lambda path, start: ntpath.relpath(f"D:{path}", f"C:{start}"))
    muntin.label(trained.model, image_path, format="coco", out=tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["images"][0]["file_name"] == str(image_path)
