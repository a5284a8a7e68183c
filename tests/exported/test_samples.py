"""Each sample under exported/, and each other runtime, gives the detections of `muntin predict`."""

import json
import runpy
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from unittest.mock import patch

import cv2
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import muntin
from support.browser import install_javascript_sample
from support.page_inputs import write_oriented_images
from support.paths import REPOSITORY_ROOT, create_virtual_environment
from support.pipelines import SMALL_PIPELINE, read_preset_heads
from support.predictions import BLANK_IMAGE, TWO_BLOB_IMAGE, load_shared_model
from support.structures import assert_same_detections

SAMPLES_DIRECTORY = REPOSITORY_ROOT / "exported"
PYTHON_SAMPLE = SAMPLES_DIRECTORY / "python/predict.py"


def require_programs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"it needs {' and '.join(programs)}")


@pytest.fixture(scope="module")
def image_paths(trained, tmp_path_factory):
    """Files in the sizes, orientations and pixel modes that cameras and editors produce."""
    directory = tmp_path_factory.mktemp("images")
    exif = Image.Exif()
    exif[0x112] = 6
    TWO_BLOB_IMAGE.resize((333, 251)).save(directory / "odd size.png")
    TWO_BLOB_IMAGE.resize((640, 480)).rotate(90, expand=True).save(directory / "phone.jpg", exif=exif, quality=95)
    TWO_BLOB_IMAGE.quantize().save(directory / "palette.png")
    TWO_BLOB_IMAGE.convert("L").save(directory / "grey.png")
    BLANK_IMAGE.save(directory / "blank.png")
    paths = {path.stem: path for path in sorted(directory.iterdir())}
    model = load_shared_model(trained.model)
    assert [len(model(paths[stem])) for stem in ("blank", "odd size", "phone")] == [0, 2, 2]
    return paths


@pytest.fixture(scope="module")
def paths_of_16_bit_images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("16_bit")
    for channel_count in (1, 3):
        cv2.imwrite(directory / f"{channel_count}.png", np.full((9, 9, channel_count), 300, np.uint16))
    return sorted(directory.iterdir())


@pytest.fixture(scope="module")
def node_command(tmp_path_factory):
    return ["node", install_javascript_sample(tmp_path_factory.getbasetemp()) / "predict.mjs"]


@pytest.fixture(scope="module")
def tiled_model_path(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("tiled") / "tiled.onnx"
    muntin.export(trained.directory, out=path, window="tiled")
    return path


@pytest.fixture(scope="module")
def rotated_model_path(blobs, tmp_path_factory):
    model_section = SMALL_PIPELINE["model"] | {"heads": read_preset_heads("rotated")}
    pipeline = {"model": model_section, "predict": {"min_score": 0.2}}
    run = muntin.train(blobs, pipeline=pipeline, steps=150, out=tmp_path_factory.mktemp("rotated") / "run")
    assert len(load_shared_model(run.model)(TWO_BLOB_IMAGE))
    return run.model


def run_program(command, *arguments):
    """Run the sample `command` with `arguments`, and return the detections that it prints."""
    return json.loads(subprocess.check_output([*command, *arguments]))["detections"]


def run_python_sample(*arguments):
    """Run the Python sample with `arguments` in this process, and return the detections that it prints."""
    with patch("sys.argv", ["predict.py", *map(str, arguments)]), redirect_stdout(StringIO()) as stdout:
        runpy.run_path(str(PYTHON_SAMPLE), run_name="__main__")
    return json.loads(stdout.getvalue())["detections"]


def assert_matches_predict(run_sample, model_path, paths):
    for path in paths:
        assert_same_detections(run_sample(model_path, path), load_shared_model(model_path)(path).to_json())


def assert_fails_with_one_line(command, expected_text):
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert expected_text in process.stderr


def test_python_sample_has_ten_lines_and_runs_without_muntin(trained, image_paths):
    source = PYTHON_SAMPLE.read_text()
    assert len(source.splitlines()) <= 10
    assert "import muntin" not in source
    run_sample = partial(run_program, [sys.executable, PYTHON_SAMPLE])
    assert_matches_predict(run_sample, trained.model, [image_paths["phone"]])


def test_python_sample_matches_predict(trained, image_paths):
    assert_matches_predict(run_python_sample, trained.model, image_paths.values())


def test_python_sample_rejects_16_bit_images(trained, paths_of_16_bit_images):
    for path in paths_of_16_bit_images:
        with pytest.raises(SystemExit, match="8 bits"):
            run_python_sample(trained.model, path)


@pytest.mark.slow
def test_python_sample_matches_predict_on_rotated_boxes(rotated_model_path, image_paths):
    assert_matches_predict(run_python_sample, rotated_model_path, image_paths.values())


@pytest.mark.slow
@require_programs("node", "npm")
def test_node_sample_matches_predict(trained, node_command, image_paths, tmp_path):
    paths = [*image_paths.values(), *write_oriented_images(TWO_BLOB_IMAGE, tmp_path)]
    assert_matches_predict(partial(run_program, node_command), trained.model, paths)


@pytest.mark.slow
@require_programs("node", "npm")
@pytest.mark.parametrize("model_fixture", ["tiled_model_path", "rotated_model_path"])
def test_node_sample_runs_other_graphs(node_command, image_paths, request, model_fixture):
    paths = [image_paths[stem] for stem in ("blank", "odd size", "palette")]
    assert_matches_predict(partial(run_program, node_command), request.getfixturevalue(model_fixture), paths)


@pytest.mark.slow
@require_programs("node", "npm")
def test_node_sample_applies_min_score(trained, node_command, image_paths):
    actual = run_program(node_command, trained.model, image_paths["phone"], "0.0001")
    assert len(actual) == len(load_shared_model(trained.model)(image_paths["phone"], 0.0001)) > 2


@pytest.mark.slow
@require_programs("node", "npm")
def test_node_sample_reports_bad_input(trained, node_command, image_paths, paths_of_16_bit_images):
    image_path = image_paths["blank"]
    assert_fails_with_one_line([*node_command, image_path, image_path], "not a muntin model")
    assert_fails_with_one_line([*node_command, trained.model, trained.model], "unsupported image format")
    assert_fails_with_one_line([*node_command, trained.model, image_path, "high"], "MIN_SCORE")
    for path in paths_of_16_bit_images:
        assert_fails_with_one_line([*node_command, trained.model, path], "8 bits")


OLDEST_RUNTIME_SCRIPT = """
const ort = require("onnxruntime-node");
const [modelPath, ...shape] = process.argv.slice(1);
const image = new ort.Tensor("uint8", new Uint8Array(require("fs").readFileSync(0)), shape.map(Number));
ort.InferenceSession.create(modelPath)
  .then((session) => session.run({ image }))
  .then(({ boxes }) => console.log(JSON.stringify([...boxes.data])));
"""


@pytest.mark.slow
@require_programs("node", "npm")
def test_oldest_documented_runtime_matches_predict(trained, tmp_path):
    """This uses Node, because that version's Python package has no build for the supported Python."""
    assert "onnxruntime 1.17.3" in (REPOSITORY_ROOT / "docs/onnx.md").read_text()
    subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", tmp_path, "onnxruntime-node@1.17.3"], check=True)
    for image in [TWO_BLOB_IMAGE, TWO_BLOB_IMAGE.resize((301, 177)), TWO_BLOB_IMAGE.resize((1, 1)), BLANK_IMAGE]:
        pixels = np.asarray(image)
        command = ["node", "-e", OLDEST_RUNTIME_SCRIPT, trained.model, *map(str, pixels.shape)]
        boxes = json.loads(subprocess.check_output(command, input=pixels.tobytes(), cwd=tmp_path))
        np.testing.assert_allclose(
            np.reshape(boxes, (-1, 4)), load_shared_model(trained.model)(pixels).boxes, atol=0.05
        )


@pytest.mark.slow
@require_programs("micromamba", "cmake", "c++")
def test_cpp_sample_matches_predict(trained, image_paths, paths_of_16_bit_images, tmp_path):
    packages = ["onnxruntime-cpp=*=*cpu", "libopencv=*=headless*", "nlohmann_json"]
    for command in [
        ["micromamba", "create", "-qy", "-p", tmp_path / "libraries", "-c", "conda-forge", *packages],
        ["cmake", "-S", SAMPLES_DIRECTORY / "cpp", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={tmp_path / 'libraries'}"],
        ["cmake", "--build", tmp_path],
    ]:
        subprocess.run(command, check=True)
    assert_matches_predict(partial(run_program, [tmp_path / "predict"]), trained.model, image_paths.values())
    for path in paths_of_16_bit_images:
        assert_fails_with_one_line([tmp_path / "predict", trained.model, path], "8 bits")


# Prints the outputs for each image, and then those for the last image at thresholds near zero.
OPENVINO_SCRIPT = """
import json, sys
model_path, images_path, sample_directory = sys.argv[1:]
sys.path.append(sample_directory)
from on_openvino import compile_with_thresholds  # This disables telemetry, so it comes first.
import numpy, openvino

model = openvino.Core().compile_model(model_path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
images = list(numpy.load(images_path).values())
results = [model({"image": image}) for image in images]
results.append(compile_with_thresholds(model_path)({"image": images[-1], "thresholds": numpy.float32([1e-4, 1e-4])}))
for outputs in results:
    print(json.dumps({name: outputs[name].tolist() for name in ("boxes", "scores", "labels", "landmarks")}))
"""


@pytest.mark.slow
def test_openvino_matches_predict_and_accepts_thresholds(trained, tiled_model_path, image_paths, tmp_path):
    python = create_virtual_environment(tmp_path / "env", "--no-deps", "openvino", "numpy") / "python"
    paths = list(image_paths.values())
    for model_path in (trained.model, tiled_model_path):
        model = load_shared_model(model_path)
        np.savez(tmp_path / "images.npz", *map(model.read_pixels, paths))
        command = [python, "-B", "-c", OPENVINO_SCRIPT, model_path, tmp_path / "images.npz", PYTHON_SAMPLE.parent]
        *results, low_threshold_outputs = map(json.loads, subprocess.check_output(command).splitlines())
        assert len(low_threshold_outputs["scores"]) == len(model(paths[-1], 1e-4)) > len(results[-1]["scores"])
        for path, outputs in zip(paths, results, strict=True):
            arrays = {name: np.array(values) for name, values in outputs.items()}
            actual = muntin.Detections.from_outputs(arrays, model.classes)
            assert_same_detections(actual.to_json(), model(path).to_json(), tolerance=0.05)


@pytest.mark.slow
@pytest.mark.skipif(cv2.__version__ < "5", reason="OpenCV 4 is untested")
def test_opencv_runs_the_network_only_model(trained, tmp_path):
    model_path = tmp_path / "network.onnx"
    muntin.export(trained.directory, out=model_path, network_only=True)
    network = cv2.dnn.readNetFromONNX(str(model_path))
    session = onnxruntime.InferenceSession(model_path)
    for batch_size, size in [(1, (64, 64)), (2, (128, 96))]:
        views = cv2.dnn.blobFromImages([np.asarray(TWO_BLOB_IMAGE)] * batch_size, size=size)
        network.setInput(views)
        actual_outputs = network.forward(["rows", "anchors"])
        for actual, expected in zip(actual_outputs, session.run(None, {"views": views}), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-3)
