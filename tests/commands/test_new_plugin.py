"""`muntin plugins new`, and the packages that it writes."""

import json
import os
import runpy
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

import muntin
from support.pipelines import TINY_BACKBONE
from support.plugin_files import install_packages

KINDS = ["anchors", "window", "head", "dataset"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with the package my-KIND for each kind, and with all of them installed into `site`."""
    directory = tmp_path_factory.mktemp("packages")
    with chdir(directory):
        packages = [directory / muntin.new_plugin(f"my-{kind}", kind=kind) for kind in KINDS]
    install_packages(directory / "site", *packages)
    return directory


@pytest.mark.parametrize("kind", KINDS)
def test_package_passes_ruff_and_offers_its_stage(cli, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    assert cli("plugins", "new", "My-Stage", "--kind", kind)[:2] == (0, "My-Stage\n")
    for arguments in (["check"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *arguments, "."], cwd="My-Stage", check=True)
    namespace = runpy.run_path("My-Stage/src/my_stage/__init__.py")
    assert namespace["muntin_stages"]() == {kind: {"my_stage": "my_stage.stage:MyStageStage"}}


@pytest.mark.parametrize(
    ("name", "kind", "error_type", "pattern"),
    [
        ("existing", "head", muntin.OutputExistsError, "existing"),
        ("../up", "head", muntin.InvalidArgumentError, "'../up'.*my-head"),
        ("class", "head", muntin.InvalidArgumentError, "'class'.*my-head"),
        ("json", "dataset", muntin.InvalidArgumentError, "'json'.*installed"),
        ("Pillow", "dataset", muntin.InvalidArgumentError, "'Pillow'.*installed"),
        ("grid", "anchors", muntin.InvalidArgumentError, "'grid'.*anchors"),
        ("new", "haed", muntin.UnknownNameError, "'haed'.*'head'"),
    ],
)
def test_invalid_name_is_rejected_without_writing(tmp_path, monkeypatch, name, kind, error_type, pattern):
    monkeypatch.chdir(tmp_path)
    Path("existing").mkdir()
    with pytest.raises(error_type, match=pattern):
        muntin.new_plugin(name, kind=kind)
    assert [path.name for path in tmp_path.rglob("*")] == ["existing"]


@pytest.mark.slow
def test_installed_packages_pass_their_own_tests(workspace):
    # One process runs them all, because importing torch takes longer than most of their tests.
    search_path = os.pathsep.join(filter(None, [str(workspace / "site"), os.environ.get("PYTHONPATH")]))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--import-mode=importlib",
        "--rootdir=.",
        *(f"my-{kind}" for kind in KINDS),
    ]
    output = subprocess.check_output(command, cwd=workspace, env=os.environ | {"PYTHONPATH": search_path}, text=True)
    assert " 21 passed" in output


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_installed_package_is_listed_and_trains(workspace, train, blobs, cli, monkeypatch, kind):
    monkeypatch.syspath_prepend(workspace / "site")
    package = workspace / f"my-{kind}"
    assert [stage["name"] for stage in muntin.plugins() if stage["distribution"] == package.name] == [f"my_{kind}"]
    data = package / "sample" if kind == "dataset" else blobs
    settings = {"model.features.0": TINY_BACKBONE, "model.size": 64, "train.batch": 4}
    # The packages' own tests verify their exports. Only the head changes what a detection holds.
    run = train(data, export=kind == "head", pipeline=package / "pipeline.yaml", steps=2, set=settings)
    assert f"my_{kind}" in run.pipeline_path.read_text()
    if kind == "head":
        monkeypatch.undo()
        prediction = json.loads(cli("predict", run.model, blobs.with_name("1.png"), "--min-score", 0)[1])
        assert "foot" in prediction["detections"][0]
