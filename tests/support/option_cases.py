"""For each command, its modes of operation and a second value for each parameter. test_options.py combines them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Input:
    """A reference to the attribute `name` of `option_inputs.Inputs`."""

    name: str


@dataclass(frozen=True)
class Command:
    modes: dict[str, dict]
    """Arguments that succeed, for each code path on which an option could be forgotten."""
    values: dict[str, object]
    """For each parameter, a value other than its default."""
    dedicated_modes: dict[str, dict] = field(default_factory=dict)
    """By parameter, a further mode that it needs and that is too costly to combine with the others."""
    is_slow: bool = False
    volatile_keys: tuple[str, ...] = ()
    """Keys of the result that hold timings."""
    volatile_files: tuple[str, ...] = ()
    """Patterns of output files that hold timings. Only their existence is compared."""


MODEL, OTHER_MODEL, LOADED_MODEL = Input("model"), Input("other_model"), Input("loaded_model")
LABELS, OTHER_LABELS = Input("labels"), Input("other_labels")
IMAGE, OTHER_IMAGE, VIDEO = Input("image"), Input("other_image"), Input("video")
RUN, OTHER_RUN, PLUGIN = Input("run"), Input("other_run"), Input("plugin")
MULTIBAND_LABELS, MULTIBAND_IMAGE = Input("multiband_labels"), Input("multiband_image")
STREAM = "rtsp://127.0.0.1/replaced-by-a-file"

RUNTIME_VALUES = {"threads": 112, "provider": "cuda"}
# `LABELS` also holds a table with other boxes, and a file that only the plugin's reader takes, before all others.
READER_VALUES = {"format": "csv", "pipeline": PLUGIN}
WRITER_VALUES = {"set": ["first_pixel=0"]}
PLAN_VALUES = {"more": [OTHER_LABELS], "val": OTHER_LABELS, "format": "csv", "pipeline": Input("other_pipeline")}
PLAN_VALUES |= {"minutes": 0.001, "steps": 2, "set": ["train.lr=0.001"]}
BUDGET_IN_FILE = {"data": LABELS, "out": "run", "pipeline": Input("other_pipeline")}
GRID = {"image_size": (128, 96), "sizes": [0.5], "ratios": [1.0]}

COMMANDS = {
    "demo": Command(
        {"new": {"out": "run", "steps": 1}},
        {"out": "other", "steps": 2, "overwrite": True},
        is_slow=True,
        volatile_files=("metrics.jsonl",),
    ),
    "check": Command(
        {"count": {"data": LABELS}, "draw": {"data": LABELS, "draw": "drawn"}},
        {"data": OTHER_LABELS, "draw": "other", "strict": True, "bands": (4,)} | READER_VALUES,
        dedicated_modes={"bands": {"data": MULTIBAND_LABELS, "draw": "drawn"}},
    ),
    "train": Command(
        {
            "new": {"data": LABELS, "out": "run", "pipeline": Input("pipeline"), "steps": 1},
            "fine-tune": {"data": LABELS, "out": "run", "from_run": RUN, "steps": 1},
            "resume": {"resume": Input("stopped_run")},
        },
        {"data": OTHER_LABELS, "out": "other", "patience": 1, "seed": 5, "overwrite": True}
        | {"from_run": OTHER_RUN, "resume": Input("stopped_run"), "finish": True, "bands": (4,)}
        | PLAN_VALUES,
        dedicated_modes={
            "minutes": BUDGET_IN_FILE,
            "patience": BUDGET_IN_FILE | {"steps": 40},
            "bands": {"data": MULTIBAND_LABELS, "out": "run", "pipeline": Input("pipeline"), "steps": 1},
        },
        is_slow=True,
        volatile_files=("metrics.jsonl",),
    ),
    "predict": Command(
        {
            "iterate": {"model": MODEL, "inputs": [IMAGE]},
            "loaded model": {"model": LOADED_MODEL, "inputs": [IMAGE], "format": "jsonl"},
            "draw": {"model": MODEL, "inputs": [IMAGE], "format": "jsonl", "draw": "drawn"},
            "labels": {"model": MODEL, "inputs": [IMAGE], "format": "coco", "out": "labels.json"},
            "directory": {"model": MODEL, "inputs": [IMAGE], "format": "yolo", "out": "set"},
            "video": {"model": MODEL, "inputs": [VIDEO], "out": "rows.jsonl"},
            "file for each video": {"model": MODEL, "inputs": [VIDEO, Input("other_video")], "out": "rows"},
            "table": {"model": MODEL, "inputs": [VIDEO], "format": "csv", "out": "rows.csv"},
            "stream": {"model": MODEL, "inputs": [STREAM], "format": "jsonl"},
            "plugin": {"model": MODEL, "inputs": [IMAGE], "format": "dump", "pipeline": Input("other_plugin")},
        },
        {"model": OTHER_MODEL, "inputs": [OTHER_IMAGE], "min_score": 0.999, "min_point_score": 1.0}
        | {"crop": (0, 0, 64, 96), "track": True, "max_instances": 1, "smooth": True, "reconnect": 1.0, "bands": (4,)}
        | {"draw": "other", "format": "label_studio", "out": "other.json", "overwrite": True, "pipeline": PLUGIN}
        | WRITER_VALUES
        | RUNTIME_VALUES,
        dedicated_modes={
            "set": {"model": MODEL, "inputs": [IMAGE], "format": "voc", "out": "set"},
            "bands": {"model": MODEL, "inputs": [MULTIBAND_IMAGE], "format": "jsonl"},
        },
    ),
    "eval": Command(
        {"score": {"model": MODEL, "data": LABELS}, "report": {"model": MODEL, "data": LABELS, "report": "a.html"}},
        {"model": OTHER_MODEL, "data": OTHER_LABELS, "split": "all", "classes": ["disc"], "min_score": 0.999}
        | {"report": "other.html", "overwrite": True, "fail_under": 1.0}
        | READER_VALUES
        | RUNTIME_VALUES,
        is_slow=True,
        volatile_files=("*.html",),
    ),
    "compare": Command(
        {
            "report": {"a": MODEL, "b": MODEL, "data": LABELS, "report": "a.html"},
            "loaded models": {"a": LOADED_MODEL, "b": LOADED_MODEL, "data": LABELS},
        },
        {"a": OTHER_MODEL, "b": OTHER_MODEL, "data": OTHER_LABELS, "split": "all"}
        | {"report": "other.html", "overwrite": True}
        | READER_VALUES
        | RUNTIME_VALUES,
        is_slow=True,
        volatile_keys=("latency_ms",),
        volatile_files=("*.html",),
    ),
    "pick": Command(
        {
            "no model": {"inputs": [LABELS], "count": 2, "out": "next"},
            "empty labels": {"inputs": [LABELS], "count": 2, "out": "next", "format": "coco"},
            "model": {"inputs": [MODEL, LABELS], "count": 2, "out": "next"},
            "loaded model": {"inputs": [LOADED_MODEL, LABELS], "count": 2, "out": "next"},
            "plugin": {"inputs": [MODEL, LABELS], "count": 2, "out": "next"}
            | {"format": "dump", "pipeline": Input("other_plugin")},
        },
        {"inputs": [OTHER_LABELS], "count": 3, "out": "other", "format": "yolo", "pipeline": PLUGIN, "classes": ["a"]}
        | WRITER_VALUES
        | RUNTIME_VALUES,
        dedicated_modes={"set": {"inputs": [MODEL, LABELS], "count": 2, "out": "next", "format": "voc"}},
        is_slow=True,
    ),
    "inspect": Command(
        {"card": {"subject": MODEL}, "plan": {"subject": LABELS, "pipeline": Input("pipeline")}},
        {"subject": OTHER_MODEL, "markdown": True} | PLAN_VALUES,
        is_slow=True,
    ),
    "export": Command(
        {
            "float": {"run": RUN, "out": "a.onnx"},
            "int8": {"run": RUN, "out": "a.onnx", "int8": True},
            "fastest": {"run": RUN, "out": "a.onnx", "fastest": True},
            "network": {"run": RUN, "out": "a.onnx", "network_only": True},
        },
        {"run": OTHER_RUN, "out": "other.onnx", "overwrite": True, "window": "tiled", "set": ["predict.min_score=0.9"]}
        | {"int8": True, "fastest": True, "max_ap_loss": 0.5, "max_error_growth": 0.5, "data": OTHER_LABELS}
        | {"network_only": True, "embed_record": True},
        is_slow=True,
    ),
    "verify": Command(
        {"verify": {"run": RUN, "model": MODEL, "images": [IMAGE]}},
        {"run": OTHER_RUN, "model": OTHER_MODEL, "images": [IMAGE, OTHER_IMAGE]},
        is_slow=True,
    ),
    "serve": Command(
        {
            "loopback": {"model": MODEL},
            "network": {"model": MODEL, "host": "0.0.0.0", "token": "first"},
            "anonymous": {"model": MODEL, "host": "0.0.0.0", "allow_anonymous": True},
        },
        {"model": OTHER_MODEL, "host": "127.0.0.2", "port": 8001, "token": "second", "allow_anonymous": True}
        | {"queue": 1, "max_megabytes": 1.0, "max_megapixels": 1.0}
        | RUNTIME_VALUES,
    ),
    "batch": Command(
        {
            "threads": {"model": MODEL, "inputs": [IMAGE], "out": "rows.jsonl"},
            "cluster": {"model": MODEL, "inputs": [IMAGE], "out": "rows.jsonl", "address": "first"},
        },
        {"model": OTHER_MODEL, "inputs": [OTHER_IMAGE], "out": "other.jsonl", "overwrite": True, "address": "second"}
        | {"workers": 112, "min_score": 0.999, "provider": "cuda"},
    ),
    "bench": Command(
        {"noise": {"model": MODEL, "seconds": 0.002}},
        {"model": OTHER_MODEL, "images": [IMAGE], "seconds": 0.004} | RUNTIME_VALUES,
        volatile_keys=("latency_ms", "images_per_second"),
    ),
    "convert": Command(
        {
            "file": {"data": LABELS, "to": "coco", "out": "labels.json"},
            "directory": {"data": LABELS, "to": "yolo", "out": "set"},
        },
        {"data": OTHER_LABELS, "to": "yolo_obb", "out": "other", "overwrite": True} | READER_VALUES | WRITER_VALUES,
        dedicated_modes={"set": {"data": LABELS, "to": "voc", "out": "set"}},
    ),
    "anchors": Command(
        {
            "list": GRID | {"at": (9, 9)},
            "draw on grey": GRID | {"draw": "grey.png"},
            "draw on image": GRID | {"draw": IMAGE, "out": "drawn.png"},
            "fit": {"fit": LABELS},
        },
        {"image_size": (64, 48), "sizes": [0.25], "ratios": [2.0], "fit": OTHER_LABELS, "format": "csv"}
        | {"pipeline": Input("multibox_pipeline"), "at": (20, 20), "draw": "other.png", "out": "other.png"}
        | {"overwrite": True},
        is_slow=True,
    ),
    "plugins": Command({"list": {}}, {"pipeline": PLUGIN}, is_slow=True),
    "schema": Command({"list": {}}, {"pipeline": PLUGIN}, is_slow=True),
    "new_plugin": Command(
        {"write": {"name": "first-stage", "kind": "head"}}, {"name": "second-stage", "kind": "window"}
    ),
}

OUTPUT_PARAMETERS = {"out", "report", "draw", "name"}
NUMBERING_PARAMETERS = {"draw"}
"""Outputs that may exist: a directory of drawings gains numbered files, and `anchors` draws on an existing image."""
INPUT_PARAMETERS = {"a", "b", "model", "run", "from_run", "resume", "subject", "pipeline"}
INPUT_PARAMETERS |= {"data", "more", "val", "fit", "inputs", "images"}
