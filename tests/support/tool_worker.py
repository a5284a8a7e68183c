"""A worker that runs in a third-party tool's environment, and reads or writes labels with that tool's own code.

Each line of stdin is the JSON of a function's name and arguments, and each line of stdout that of the outcome.
"""

import json
import os
import runpy
import sys
import traceback
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock


def read_with_ultralytics(config_file, task):
    """Return each validation image's decoded size, class names, boxes, points and outlines in pixels, by its stem."""
    import numpy as np
    from ultralytics.data import YOLODataset, utils
    from ultralytics.utils.patches import imread

    utils.check_font = lambda font: None  # It would download one.
    config = utils.check_det_dataset(config_file, autodownload=False)
    images = {}
    for record in YOLODataset(config["val"], data=config, task=task, augment=False).labels:
        size = imread(record["im_file"]).shape[1::-1]
        centres = record["bboxes"][:, :2] * size
        half_sizes = record["bboxes"][:, 2:] * size / 2
        images[Path(record["im_file"]).stem] = {
            "size": size,
            "names": [config["names"][int(label)] for label in record["cls"][:, 0]],
            "boxes": np.hstack([centres - half_sizes, centres + half_sizes]).tolist(),
            "points": (record["keypoints"] * [*size, 1]).tolist() if task == "pose" else None,
            "outlines": [(outline * size).tolist() for outline in record["segments"]],
        }
    return images


def write_with_ultralytics(output_file, rows, points):
    """Save the predictions of a 128x96 image. Each of `rows` is a box, a track id, a score and a label."""
    import numpy as np
    import torch
    from ultralytics.engine.results import Results

    keypoints = torch.tensor(points) if points else None
    results = Results(np.zeros((96, 128, 3)), "", {}, torch.tensor(rows), keypoints=keypoints)
    results.save_txt(output_file, save_conf=True)


def read_with_datumaro(path, format_name, options=None):
    """Return each image's decoded size, class names, boxes, points and rotated boxes, by its stem."""
    import datumaro
    from datumaro.components.annotation import RotatedBbox

    dataset = datumaro.Dataset.import_from(path, format_name, **options or {})
    categories = dataset.categories()[datumaro.AnnotationType.label]
    images = {}
    for item in dataset:
        boxes = [shape for shape in item.annotations if isinstance(shape, datumaro.Bbox)]
        images[Path(item.id).name] = {
            "size": item.media.data.shape[1::-1],
            "names": [categories[box.label].name for box in boxes],
            "boxes": [box.points for box in boxes],
            "points": [shape.points for shape in item.annotations if isinstance(shape, datumaro.Points)],
            "rotated": [shape.points for shape in item.annotations if isinstance(shape, RotatedBbox)],
        }
    return images


def write_with_datumaro(output_directory, format_name, image_file, class_names, boxes):
    """Export `image_file` in both a training and a validation subset. Each of `boxes` has the class of its index."""
    import datumaro

    annotations = [
        datumaro.Bbox(x1, y1, x2 - x1, y2 - y1, label=index, id=index + 1)
        for index, (x1, y1, x2, y2) in enumerate(boxes)
    ]
    content = {"media": datumaro.Image.from_file(image_file), "annotations": annotations}
    items = [datumaro.DatasetItem(split, subset=split, **content) for split in ("train", "val")]
    dataset = datumaro.Dataset.from_iterable(items, categories=class_names)
    dataset.export(output_directory, format_name, save_media=True)


def validate_with_label_studio(config_file, tasks):
    """Validate `config_file`, and return the list of errors of the first prediction of each of `tasks`."""
    from label_studio_sdk.label_interface import LabelInterface

    interface = LabelInterface(Path(config_file).read_text())
    interface.validate()
    return [interface.validate_prediction(task["predictions"][0], return_errors=True) for task in tasks]


def export_with_label_studio(config, tasks_file, output_directory, format_name):
    from label_studio_sdk.converter import Converter

    converter = Converter(config, output_directory, download_resources=False)
    converter.convert(tasks_file, output_directory, format_name, is_dir=False)


def write_with_labelme(output_file, image_name, shapes):
    sys.modules.update(dict.fromkeys(["PyQt5", "imgviz", "imgviz.io"], MagicMock()))  # Only its GUI needs them.
    from labelme._label_file import read_label_file, write_label_file

    write_label_file(output_file, shapes=shapes, image_path=image_name, image_height=96, image_width=128)
    read_label_file(output_file)  # This rejects shapes that the GUI could not have created.


def read_with_movement(file):
    """Return the point names of a SLEAP or DeepLabCut `file`, and its [frames, individuals, points, 2] positions."""
    from movement.io import load_poses

    poses = load_poses.from_sleap_file(file) if file.endswith(".slp") else load_poses.from_dlc_file(file)
    positions = poses.position.transpose("time", "individuals", "keypoints", "space")
    return {"points": poses.keypoints.values.tolist(), "positions": positions.values.tolist()}


def read_with_deeplabcut(file):
    """Open the HDF5 `file` with the call and the version of pandas that DeepLabCut uses, and return its table."""
    import pandas

    table = pandas.read_hdf(file)
    return {
        "pandas": pandas.__version__.partition(".")[0],
        "levels": list(table.columns.names),
        "columns": table.columns.tolist(),
        "rows": table.index.tolist(),
        "values": table.to_numpy().tolist(),
    }


def import_with_deeplabcut(project_directory):
    """Run DeepLabCut's importer, which rewrites each CSV file and saves it as HDF5, and return the latter's table."""
    convert_csv_to_hdf = load_deeplabcut_importer()
    convert_csv_to_hdf(Path(project_directory, "config.yaml"), userfeedback=False)
    return read_with_deeplabcut(Path(project_directory, "labeled-data/mouse/CollectedData_me.h5"))


@cache
def load_deeplabcut_importer():
    """Load `convertcsv2h5` without the rest of the package, whose dependencies would need gigabytes."""
    source = Path(find_spec("deeplabcut").origin).with_name("utils") / "conversioncode.py"
    sys.modules.update(dict.fromkeys(["deeplabcut", "deeplabcut.utils", "deeplabcut.utils.auxfun_videos"], MagicMock()))
    module = runpy.run_path(str(source))
    module["auxiliaryfunctions"].read_config.return_value = {"video_sets": {"videos/mouse.mp4": {}}, "scorer": "me"}
    return module["convertcsv2h5"]


def reject_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise PermissionError(f"{event}: a tool must not use the network in a test")


def serve_requests():
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The tools print progress, which must not mix with responses.
    for line in sys.stdin:
        function_name, arguments = json.loads(line)
        try:
            response = json.dumps({"result": globals()[function_name](*arguments)})
        except Exception:
            response = json.dumps({"traceback": traceback.format_exc()})
        print(response, file=responses, flush=True)


if __name__ == "__main__":
    sys.addaudithook(reject_network_access)
    serve_requests()
