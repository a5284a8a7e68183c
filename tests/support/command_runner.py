"""Running a command in isolation, and recording its outcome."""

import inspect
import json
import socket
import sys
from collections.abc import Iterator
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from functools import cache
from hashlib import sha256
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import safetensors.numpy

import muntin
from muntin.data.demo_scenes import write_demo_scenes
from muntin.inference.batch_rows import predict_file
from muntin.inference.model import Model
from muntin.inference.session import open_session
from muntin.io.video import open_video
from muntin.io.video_sources import parse_video_file
from muntin.onnx_export.errors import ParityError
from muntin.onnx_export.parity import Parity
from muntin.utils.errors import CheckFailedError
from support.option_cases import COMMANDS, Input
from support.option_inputs import Inputs


class Outcome(NamedTuple):
    """All that a command did. `refusal` is the message of its input error, and `files` maps paths to digests."""

    refusal: str | None
    result: object
    stdout: str
    files: dict[str, str]
    calls: list[str]


def get_parameters(name):
    return inspect.signature(getattr(muntin, name)).parameters


def list_visible_files(directory):
    return [path for path in sorted(directory.rglob("[!.]*")) if path.is_file()]


def identify_files(directory):
    """Return the inode and modification time of each file in `directory`. Any replacement changes them."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in list_visible_files(directory)}


def digest_file(path):
    """Return a SHA-256 of the file at `path` that does not depend on the working directory."""
    if path.suffix == ".safetensors":  # The order of its metadata varies.
        tensors = safetensors.numpy.load_file(path)
        return sha256(b"".join(tensors[name].tobytes() for name in sorted(tensors))).hexdigest()
    return sha256(path.read_bytes().replace(bytes(Path.cwd()), b"")).hexdigest()


def summarise_result(result, volatile_keys):
    """Convert a command's `result` into a comparable value, without the `volatile_keys` of any dictionary in it."""
    if isinstance(result, Iterator):
        return [(detections.to_json_line(path), detections.is_point_in_view.tolist()) for path, detections in result]
    if not isinstance(result, dict):
        return repr(result)
    text = "" if volatile_keys else str(result)

    def drop_volatile_keys(values):
        return {key: value for key, value in values.items() if key not in volatile_keys}

    return text, json.dumps(json.loads(json.dumps(result), object_hook=drop_volatile_keys))


class CommandRunner:
    """Runs commands in new directories, without the network, other devices or steps that other tests cover."""

    def __init__(self, tmp_path_factory, trained):
        self.create_directory = lambda: tmp_path_factory.mktemp("command")
        self._inputs = Inputs(tmp_path_factory.mktemp("inputs"), trained)
        self._open_cpu_session = cache(lambda content: open_session(content, "model", 1, "cpu"))
        self._calls = []
        self.get_baseline = cache(self._run_baseline)
        self.initial_files = {}
        """Those in the directory of the latest command, before it ran."""

    def run(self, name, arguments, directory=None):
        """Call `muntin.NAME` with `arguments` in `directory`, by default a new one, and return its `Outcome`."""
        command = COMMANDS[name]
        stdout = StringIO()
        refusal = result = None
        with chdir(directory or self.create_directory()), pytest.MonkeyPatch.context() as monkeypatch:
            positionals, keywords = self._bind_arguments(name, arguments)
            self.initial_files = self._digest_files(command)
            self._calls = []
            self._replace_libraries(name, monkeypatch)
            try:
                with redirect_stdout(stdout), redirect_stderr(StringIO()):
                    result = summarise_result(getattr(muntin, name)(*positionals, **keywords), command.volatile_keys)
            except (CheckFailedError, ParityError) as error:
                result = f"failed: {error}"
            except muntin.MuntinError as error:
                refusal = str(error)
            result = repr(result).replace(str(Path.cwd()), "")
            return Outcome(refusal, result, stdout.getvalue(), self._digest_files(command), self._calls)

    def _run_baseline(self, name, mode):
        arguments = (COMMANDS[name].modes | COMMANDS[name].dedicated_modes)[mode]
        first, second = (self.run(name, arguments) for _ in range(2))
        assert first.refusal is None
        assert first == second, "an outcome that varies by itself would make every option look effective"
        return first

    def _bind_arguments(self, name, arguments):
        resolved = {key: self._resolve_inputs(value) for key, value in arguments.items()}
        positionals = []
        for key, parameter in get_parameters(name).items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                positionals += resolved.pop(key, [])
            elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                positionals.append(resolved.pop(key, parameter.default))
        return positionals, resolved

    def _resolve_inputs(self, value):
        if isinstance(value, list):
            return [self._resolve_inputs(item) for item in value]
        return getattr(self._inputs, value.name) if isinstance(value, Input) else value

    def _digest_files(self, command):
        return {
            str(path): "" if any(map(path.match, command.volatile_files)) else digest_file(path)
            for path in list_visible_files(Path())
        }

    def _record_call(self, function_name, *arguments):
        self._calls.append(f"{function_name}{arguments}")

    def _replace_libraries(self, name, monkeypatch):
        def open_recorded_session(content, model_name, threads, provider):
            self._record_call("open_session", sha256(content).hexdigest() if name == "bench" else "", threads, provider)
            return self._open_cpu_session(content)

        monkeypatch.setattr("muntin.inference.model.open_session", open_recorded_session)
        monkeypatch.setattr("muntin.inference.timing.measure_latencies", self._measure_latencies)
        replace_for_command = getattr(self, f"_replace_for_{name}", None)
        if replace_for_command:
            replace_for_command(monkeypatch)

    def _measure_latencies(self, model, images, seconds):
        self._record_call("latencies", len(images), seconds)
        return [0.001]

    def _replace_for_predict(self, monkeypatch):
        def open_stream(source, reconnect_seconds, stop):
            self._record_call("open_stream", reconnect_seconds)
            return open_video(parse_video_file(str(self._inputs.video)))

        monkeypatch.setattr("muntin.io.streams.open_stream", open_stream)

    def _replace_for_serve(self, monkeypatch):
        def open_listener(host, port):
            self._record_call("listen", host, port)
            return nullcontext(SimpleNamespace(getsockname=lambda: (host, port)))

        def create_app(service):
            self._record_call("create_app", service.model.classes, service.limits, service.token)

        monkeypatch.delenv("MUNTIN_TOKEN", raising=False)
        monkeypatch.setattr("muntin.serving.server.open_listener", open_listener)
        monkeypatch.setattr("muntin.serving.server.create_app", create_app)
        monkeypatch.setattr("uvicorn.Config", lambda *_, **__: None)
        monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
        monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("This test must open no socket."))

    def _replace_for_batch(self, monkeypatch):
        def connect_to_cluster(address):
            self._record_call("connected", address)
            return nullcontext()

        def predict_on_cluster(content, images, min_score, workers, provider):
            model = Model(content, "model", workers, provider)
            return (predict_file(model, image, min_score, Path()) for image in images)

        cluster = SimpleNamespace(connect_to_cluster=connect_to_cluster, predict_on_cluster=predict_on_cluster)
        monkeypatch.setitem(sys.modules, "muntin.inference.ray_cluster", cluster)

    def _replace_for_export(self, monkeypatch):
        """Record the arguments of the searches, which tests/onnx_export covers, and skip them."""

        def quantise_draft(draft, training, measured, bounds):
            self._record_call("quantise_draft", len(measured.images), bounds)
            return draft

        def choose_fastest(draft, training, measured, bounds, load_variant):
            self._record_call("choose_fastest", len(measured.images), bounds)
            return SimpleNamespace(draft=draft)

        monkeypatch.setattr("muntin.onnx_export.run_export.quantise_draft", quantise_draft)
        monkeypatch.setattr("muntin.onnx_export.run_export.choose_fastest", choose_fastest)
        monkeypatch.setattr("muntin.onnx_export.run_export.verify_draft", lambda *_: Parity())

    def _replace_for_train(self, monkeypatch):
        def copy_model(run, *_):
            run.model.write_bytes(self._inputs.model.read_bytes())

        monkeypatch.setattr("muntin.training.workflow.export_and_report", copy_model)

    def _replace_for_demo(self, monkeypatch):
        def write_few_scenes(output_directory, count, seed):
            return write_demo_scenes(output_directory, count // 24, seed)

        self._replace_for_train(monkeypatch)
        monkeypatch.setattr("muntin.data.demo_scenes.write_demo_scenes", write_few_scenes)
