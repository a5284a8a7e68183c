"""Every built-in stage passes the laws of `muntin.testing`."""

import pytest

import muntin
from muntin.testing import laws
from support.detector_file import DETECTOR_PATH
from support.label_sets import BOX_DATASETS, GENERATED_IMAGE, POINT_DATASETS, REGISTRY, write_files
from support.law_pipelines import MINIMAL_BACKBONE, TRUNCATED_RESNET

BUILT_IN_ENTRIES = [entry for entry in REGISTRY if entry.distribution == "muntin"]
RESNET = {"use": "timm", "name": "test_resnet", "pretrained": False}
NO_BACKBONE = {"model.features": []}
SLIDING_WINDOW = {"model.features": [{"use": "overfeat", "widths": [8, 32, 32]}], "model.anchors": "window"}
ROTATED_HEAD = {"model.heads": ["rotated_box"]}
# The arguments of `laws` for each stage that needs some, or that has settings with their own code paths.
OPTIONS_BY_STAGE = {
    "overfeat": [{"settings": {"widths": [8, 32, 32]}, "set": NO_BACKBONE}],
    "timm": [{"settings": {"name": "test_resnet", "pretrained": False}, "set": NO_BACKBONE}],
    "pyramid": [{"settings": {"width": 16}, "set": {"model.features": [RESNET]}}],
    "onnx": [{"settings": {"weights": DETECTOR_PATH}, "set": NO_BACKBONE}],
    "yolox": [{"set": {"model.features": [{"use": "onnx", "weights": DETECTOR_PATH}]}}],
    "pool": [{"set": {"model.anchors": "image"}}],
    "multibox": [{"settings": {"sizes": [[0.3, 0.5]]}}],
    # The test objects are larger than the window's 14 pixels, so an IoU assigner would match none.
    "window": [{"set": SLIDING_WINDOW | {"train.assigner": "task_aligned"}}],
    "image": [{"set": {"model.features": [TRUNCATED_RESNET, "pool"], "train.assigner": "iou"}}],
    "classify_localize": [
        {},
        {"settings": {"presence": "classes", "box": "sides", "loss": "ciou", "depth": 1}},
        {"settings": {"presence": "background", "box": "none"}},
        {"settings": {"loss": "squared"}},
    ],
    "landmark": [
        {},
        {"settings": {"margin": 0.03}},
        {"settings": {"method": "regress"}, "classes": 1, "set": {"model.heads": []}},
    ],
    "naive": [{"set": SLIDING_WINDOW}],
    "convolutional": [{"set": SLIDING_WINDOW}],
    "rotated_task_aligned": [{"set": ROTATED_HEAD}],
    "rotated_nms": [{"set": ROTATED_HEAD}],
    "nms": [{"settings": {"vote": True}}],
    "affine": [{}, {"settings": {"degrees": 30, "quarter_turns": True, "patch": 48, "to_edge": 0.2}}],
    "mosaic": [{"settings": {"chance": 1}}],
}
SAMPLES_BY_READER = {
    "coco": BOX_DATASETS["coco official"],
    "csv": BOX_DATASETS["csv"],
    "cvat": POINT_DATASETS["cvat"],
    "deeplabcut": POINT_DATASETS["deeplabcut"],
    "dota": {"labelTxt/a.txt": "10 10 30 20 25 30 5 20 cat 0", "images/a.png": GENERATED_IMAGE},
    "label_studio": POINT_DATASETS["label studio"],
    "labelme": POINT_DATASETS["labelme"],
    "voc": BOX_DATASETS["voc"],
    "yolo": BOX_DATASETS["yolo roboflow"],
}
SUFFIXES_OF_CONVERTED_SAMPLES = {"sleap": ".slp", "jsonl": ".jsonl"}


def list_law_cases():
    """Return a test case for each law and each set of options of every built-in stage except the readers."""
    cases = []
    for entry in BUILT_IN_ENTRIES:
        if entry.kind == "dataset":
            continue
        for index, options in enumerate(OPTIONS_BY_STAGE.get(entry.name, [{}])):
            overrides = MINIMAL_BACKBONE | options.get("set", {})
            for law in laws(entry.load_class(), **options | {"set": overrides}):
                marks = [pytest.mark.slow] if law.__name__.startswith(("onnx", "overfits")) else []
                cases.append(pytest.param(law, id=f"{entry.name}-{index}-{law.__name__}", marks=marks))
    return cases


@pytest.mark.parametrize("law", list_law_cases())
def test_built_in_stage_passes_law(law):
    law()


@pytest.mark.parametrize("name", [entry.name for entry in BUILT_IN_ENTRIES if entry.kind == "dataset"])
def test_built_in_reader_passes_laws(tmp_path, name):
    if name in SUFFIXES_OF_CONVERTED_SAMPLES:
        source = write_files(tmp_path / "source", POINT_DATASETS["yolo"])
        sample = muntin.convert(source, to=name, out=tmp_path / f"labels{SUFFIXES_OF_CONVERTED_SAMPLES[name]}")
    else:
        sample = write_files(tmp_path, SAMPLES_BY_READER[name])
    for law in laws(REGISTRY.get_entry("dataset", name).load_class(), data=sample):
        law()
