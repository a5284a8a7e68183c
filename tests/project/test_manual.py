"""The manual's commands and code run, and its tables and links name what exists."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import reference
from muntin.config import Pipeline
from serving import run_server
from support.blobs import draw_blob_image, write_blobs
from support.detector_file import DETECTOR_PATH
from support.files import write_video
from support.paths import REPOSITORY_ROOT, SHARED_DIRECTORY

MANUAL_PAGES = [
    REPOSITORY_ROOT / "README.md",
    *sorted(REPOSITORY_ROOT.glob("docs/*.md")),
    REPOSITORY_ROOT / "plugins/tubes/README.md",
]
# Commands that are not run here: those that set up the tests' environment, benchmarks, and those of the tests of the
# deployment samples and of Ray.
SKIPPED_COMMAND_PATTERN = re.compile(
    r"make |python3 -m venv|pip install (torch|\"\.\[)|python (benchmarks/|-m http)|time muntin|.*HEAD_NODE"
    r"|npm|node|micromamba|cmake|build/predict"
)


def read_code_blocks(page_path):
    """Return the language and the text of each fenced code block of a page."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page_path.read_text(), re.S | re.M)


def read_last_python_block(page_name):
    return dict(read_code_blocks(REPOSITORY_ROOT / page_name))["python"]


@pytest.fixture
def workspace(trained, blobs, tmp_path, monkeypatch):
    """Change to a directory with all the files that the manual assumes its reader has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(blobs.parent, "my-export")
    shutil.copy(write_blobs(tmp_path, 24), "more-labels.json")
    shutil.copytree(trained.directory, "runs/first")
    shutil.copy(trained.model, ".")
    image = draw_blob_image([(0, 30, 40, 15)]).resize((640, 480))
    for name in ("photo.jpg", "photos/a.jpg", "new/a.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        image.save(name)
    write_video(Path("video.mov"), [image] * 3).rename("video.mp4")
    for name in ("exported", "plugins"):
        Path(name).symlink_to(REPOSITORY_ROOT / name)
    Path("glue-tubes").symlink_to(SHARED_DIRECTORY / "data/glue-tubes")


def shorten_training(command):
    """Return `command` with a budget of a few steps and a local detector file, if it starts a training."""
    if not command.startswith("muntin train") or "--resume" in command:
        return command
    step_count = 120 if "--patience" in command else 10  # With a shorter budget, that option would be refused.
    command = re.sub(r" --minutes \d+", "", command) + f" --steps {step_count}"
    if "-p coco" in command:
        command += f" --set model.features.0.weights={DETECTOR_PATH}"
    return command


def localise_command(command, port):
    """Return `command` with requests sent to the test's server on `port`, and packages installed into ./site."""
    command = command.replace(":8000", f":{port}").replace("curl", "curl --fail --noproxy '*'")
    return re.sub(r"^pip install( --editable)?", "pip install --no-deps --target site", command)


@pytest.mark.slow
@pytest.mark.parametrize("page_path", MANUAL_PAGES, ids=lambda path: str(path.relative_to(REPOSITORY_ROOT)))
def test_page_runs_from_top_to_bottom(workspace, page_path, tmp_path):
    if "glue-tubes/" in page_path.read_text() and not SHARED_DIRECTORY.is_dir():
        pytest.skip("the public data sets are not in ../shared")
    code_blocks = read_code_blocks(page_path)
    if any(re.search(r"--out runs/first\s", text) for _, text in code_blocks):
        shutil.rmtree("runs/first")
    environment = dict(os.environ)
    for variable, directory in [("PATH", Path(sys.executable).parent), ("PYTHONPATH", tmp_path / "site")]:
        environment[variable] = f"{directory}{os.pathsep}{os.environ.get(variable, '')}"
    port = 8000
    with ExitStack() as stack:
        for language, text in code_blocks:
            file_name_match = re.match(r"# (\w+\.(py|yaml))\n", text)
            if file_name_match:
                Path(file_name_match[1]).write_text(text)
            elif language == "python":
                subprocess.run([sys.executable, "-c", text], check=True)
            for command in text.splitlines() if language == "sh" else ():
                if command.startswith("muntin serve"):
                    _, port = stack.enter_context(run_server(shlex.split(command)[2]))
                elif not SKIPPED_COMMAND_PATTERN.match(command):
                    command = localise_command(command, port)
                    if page_path.name != "tutorial.md":
                        command = shorten_training(command)
                    subprocess.run(command, shell=True, check=True, env=environment)


def test_readme_python_detects_the_object(workspace, capsys):
    exec(read_last_python_block("README.md"), {})
    assert "disc" in capsys.readouterr().out


def test_documented_reader_reads_labels(tmp_path):
    page = (REPOSITORY_ROOT / "docs/plugins.md").read_text()
    namespace = {}
    exec(re.search(r"## Readers.*?```python\n(.*?)```", page, re.S)[1], namespace)
    draw_blob_image([]).save(tmp_path / "a.png")
    (tmp_path / "a.spots").write_text("mite 20 30\n")
    (image,) = namespace["Spots"]().read(tmp_path).images
    assert (image.path.name, image.objects.boxes.tolist()) == ("a.png", [[15, 25, 25, 35]])


def test_documented_logger_writes_tensorboard_events(train, tmp_path):
    plugin_path = tmp_path / "board.py"
    plugin_path.write_text(read_last_python_block("docs/training.md"))
    run = train(steps=10, set={"plugins": [plugin_path]})
    assert b"loss" in next(run.directory.glob("tensorboard/events*")).read_bytes()


def test_documented_counting_recipe_counts_a_crossing(workspace, capsys):
    frames = [draw_blob_image([(0, x, 40, 15)]).resize((640, 480)) for x in range(30, 101, 10)]
    write_video(Path("video.mov"), frames).replace("video.mp4")
    exec(read_last_python_block("docs/python.md"), {})
    rows = [list(map(int, line.split())) for line in capsys.readouterr().out.splitlines()]
    assert rows[0] == [0, 1, 0, 0]
    assert rows[-1][:2] == [7, 0]
    assert sorted(rows[-1][2:]) == [0, 1]


def test_stage_reference_is_current():
    assert (REPOSITORY_ROOT / "docs/stages.md").read_text() == reference.build_page(), "run `make generated`"


def test_every_pipeline_key_is_documented():
    page = (REPOSITORY_ROOT / "docs/pipelines.md").read_text()
    sections = {name: Pipeline.model_fields[name].annotation for name in ("model", "data", "train", "predict")}
    keys = [f"`{name}.{key}`" for name, section in sections.items() for key in section.model_fields]
    assert [key for key in keys if key not in page] == []


def test_links_resolve_to_files_and_headings():
    link_count = 0
    for page_path in [*MANUAL_PAGES, REPOSITORY_ROOT / "exported/README.md"]:
        for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page_path.read_text()):
            link_count += 1
            target_path = page_path.parent / (file_name or page_path.name)
            assert target_path.exists(), page_path
            if anchor:
                headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.M)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], page_path
    assert link_count > 50
