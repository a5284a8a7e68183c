"""The files that the cases in option_cases.py refer to. Each is created on first use."""

import json
import shutil
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

import muntin
from muntin.model.run import Run
from support.blobs import draw_blob_image, write_blobs
from support.files import write_json, write_video
from support.model_files import copy_with_metadata
from support.pipelines import SMALL_PIPELINE, TINY_BACKBONE, write_pipeline
from support.tiff_files import encode_tiff
from support.training import interrupt_training

BOX_PIPELINE = SMALL_PIPELINE | {"model": SMALL_PIPELINE["model"] | {"heads": SMALL_PIPELINE["model"]["heads"][:1]}}
PLUGIN_SOURCE = """
import muntin
from muntin.data import Labels, Reader, Sheet, Writer


class Marker(Reader):
    '''Gives one object to the first two images of a directory that has a marker file.'''

    @classmethod
    def recognises(cls, path):
        return (path / "marker").is_file()

    def read(self, path):
        labels = Labels(path)
        for name in ("1.png", "2.png"):
            labels.add(Sheet(path / "marker", [name])).add("disc", [10, 10, 50, 50])
        return labels.dataset()


class Dump(Writer):
    '''The objects of each image.'''

    def write(self, images):
        for image in images:
            yield f"PLUGIN_NAME {self.task.classes} {image.path.name} {vars(image.objects)}"


@muntin.hookimpl
def muntin_stages():
    return {"dataset": {"marker": Marker}, "writer": {"dump": Dump}}
"""


class Inputs:
    """The models, runs, labels and images for the commands, made in `directory` from the run `trained`."""

    def __init__(self, directory, trained):
        self._directory = directory
        self.run = trained.directory
        self.model = trained.model

    @property
    def loaded_model(self):
        """A new one each time, because a model caches its second session."""
        return muntin.load(self.model)

    @cached_property
    def other_model(self):
        return copy_with_metadata(
            self.model, self._directory / "other.onnx", classes=["鱼", "disc"], predict={"min_score": 0.01}
        )

    @cached_property
    def other_run(self):
        run = Run(shutil.copytree(self.run, self._directory / "other-run"))
        checkpoint = run.read_checkpoint()
        name = next(name for name in checkpoint.weights if name.startswith("heads.") and name.endswith("weight"))
        checkpoint.weights[name] += 0.01
        checkpoint.write(run.checkpoint_path)
        return run.directory

    @property
    def stopped_run(self):
        """A copy in the working directory, because resuming changes it."""
        return shutil.copytree(self._original_stopped_run, Path("stopped"))

    @cached_property
    def _original_stopped_run(self):
        out = self._directory / "stopped"
        with interrupt_training(step=1):
            muntin.train(self.labels, out=out, pipeline=self.pipeline, steps=3)
        return out

    @cached_property
    def labels(self):
        """Three formats of labels in one directory. The COCO file has a validation split and one problem."""
        directory = self._create_directory("labels")
        file = write_blobs(directory, 8, seed=11)
        content = json.loads(file.read_text())
        for image in content["images"]:
            image["split"] = "val" if image["id"] >= 4 else "train"
        content["annotations"][-1]["bbox"][0] += 6  # No model reaches an AP of 1.
        content["annotations"].append({"image_id": 99, "category_id": 0, "bbox": [0, 0, 9, 9]})
        write_json(file, **content)
        rows = [f"{number}.png,disc,10,10,{40 + number},50\n" for number in range(8)]
        (directory / "table.csv").write_text("file,class,x1,y1,x2,y2\n" + "".join(rows))
        (directory / "marker").write_text("marker")
        return directory

    @cached_property
    def other_labels(self):
        return write_blobs(self._create_directory("other-labels"), 9, seed=12).parent

    @cached_property
    def multiband_labels(self):
        """RGB and a near-infrared band. The TIFF files keep their .png names."""
        directory = write_blobs(self._create_directory("multiband"), 8, seed=13).parent
        for path in directory.rglob("*.png"):
            pixels = np.asarray(Image.open(path).convert("RGB"))
            levels = np.dstack([pixels, 200 - pixels[..., 0] // 2])
            path.write_bytes(encode_tiff(levels, photometric="rgb", extrasamples=["unspecified"]))
        return directory

    @property
    def multiband_image(self):
        return self.multiband_labels / "1.png"

    @cached_property
    def image(self):
        draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)]).save(self._directory / "two.png")
        return self._directory / "two.png"

    @cached_property
    def other_image(self):
        draw_blob_image([(0, 60, 40, 15)]).save(self._directory / "one.png")
        return self._directory / "one.png"

    @cached_property
    def video(self):
        return write_video(self._directory / "two.mkv", [draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)])] * 2)

    @cached_property
    def other_video(self):
        return shutil.copy(self.video, self._directory / "copy.mkv")

    @cached_property
    def plugin(self):
        return self._write_plugin("first")

    @cached_property
    def other_plugin(self):
        return self._write_plugin("second")

    @cached_property
    def pipeline(self):
        return write_pipeline(self._create_directory("small"), BOX_PIPELINE)

    @cached_property
    def other_pipeline(self):
        return write_pipeline(self._create_directory("other"), BOX_PIPELINE | {"train": {"batch": 2, "steps": 1}})

    @cached_property
    def multibox_pipeline(self):
        model = {"features": [TINY_BACKBONE], "anchors": "multibox", "heads": ["classify_localize"], "size": 64}
        return write_pipeline(self._create_directory("multibox"), {"model": model})

    def _create_directory(self, name):
        (self._directory / name).mkdir()
        return self._directory / name

    def _write_plugin(self, name):
        file = self._directory / f"{name}_plugin.py"
        file.write_text(PLUGIN_SOURCE.replace("PLUGIN_NAME", name))
        return file
