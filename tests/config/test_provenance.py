"""A run's pipeline file records its derived settings, and a new training derives them again."""

from pathlib import Path

import pytest

from muntin.config.resolver import PipelineResolver, find_pipeline, parse_overrides
from muntin.data import Dataset, LabelledImage
from muntin.model import Network
from muntin.model.defaults import resolve_defaults
from muntin.model.run import Run
from muntin.runs.stored_split import StoredSplit
from muntin.structures import VISIBLE
from support.structures import make_objects, make_task

OFFLINE_SETTINGS = {"model.features.0.name": "test_resnet", "model.features.0.pretrained": False}


def make_box_dataset(sides, image_size=(1280, 960), image_count=40):
    """Return `image_count` images that each have one square object for each of `sides`."""
    objects = make_objects([[0, 0, side, side] for side in sides])
    return Dataset([LabelledImage(Path("a.png"), image_size, objects)] * image_count, make_task())


def make_point_dataset(overhang):
    """Return images of one object of 200 pixels, with a point on its left edge and one `overhang` beyond its right."""
    objects = make_objects([[300, 300, 500, 500]], landmarks=[[[300, 400, VISIBLE], [500 + overhang, 400, VISIBLE]]])
    return Dataset([LabelledImage(Path("a.png"), (1280, 960), objects)] * 9, make_task(point_count=2))


def resolve_pipeline(source, dataset, settings=(), earlier=None):
    resolver = PipelineResolver(source, parse_overrides(settings))
    resolve_defaults(resolver, dataset, earlier)
    return resolver.pipeline


@pytest.fixture
def store_pipeline(tmp_path):
    """A function that resolves a preset on a dataset, stores it as a training does, and returns that run."""

    def resolve_and_store(dataset, preset="detect", settings=OFFLINE_SETTINGS):
        resolver = PipelineResolver(find_pipeline(preset), parse_overrides(settings))
        resolve_defaults(resolver, dataset)
        network = Network.assemble(resolver.pipeline.model, dataset.task, resolver.registry)
        run = Run(tmp_path / "run")
        run.write_initial_files(resolver, network, StoredSplit([], [], {}), parity_images=[])
        return run

    return resolve_and_store


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("detect", {}),
        ("detect", {"train.lr": 1e-3, "train.augment.0.degrees": 7, "predict.select.iou": 0.4}),
        ("detect", {"predict.window": "whole", "model.features.0.max_stride": None, "train.steps": 5000}),
        ("ssd", {"train.assigner.threshold": 0.6}),
        ("window", {"predict.select.iou": 0.4}),
    ],
)
def test_run_file_resolves_on_new_data_like_its_given_settings(store_pipeline, preset, settings):
    settings = settings if preset == "window" else OFFLINE_SETTINGS | settings
    run = store_pipeline(make_box_dataset([700], image_count=15), preset, settings)
    new_dataset = make_box_dataset([10], image_size=(5000, 4000), image_count=400)
    actual = resolve_pipeline(run.pipeline_path, new_dataset).model_dump()
    assert actual == resolve_pipeline(find_pipeline(preset), new_dataset, settings).model_dump()
    assert actual != run.load_resolver().pipeline.model_dump()


def test_edited_setting_in_a_run_file_counts_as_given(store_pipeline):
    run = store_pipeline(make_box_dataset([700]))
    text, record = run.pipeline_path.read_text().split("derived:")
    text = text.replace("  batch: ", "  batch: 1").replace("degrees: 0.0", "degrees: 9").replace("iou: 0.6", "iou: 0.3")
    text = "".join(line for line in text.splitlines(keepends=True) if "use: colour" not in line)
    run.pipeline_path.write_text(f"{text}derived:{record}")

    stored = run.load_resolver().pipeline
    resolved = resolve_pipeline(run.pipeline_path, make_box_dataset([40]))
    assert resolved.train.batch == stored.train.batch
    assert resolved.train.augment[0].settings["degrees"] == 9
    assert resolved.predict.select.settings == {"iou": 0.3, "vote": True}
    assert [stage.use for stage in resolved.train.augment] == ["affine", "flip"]
    assert stored.train.augment[0].settings["patch"] == 0
    assert resolved.train.augment[0].settings["patch"] == 160


def test_fine_tuning_keeps_derived_settings_that_the_weights_depend_on(store_pipeline):
    run = store_pipeline(make_box_dataset([300, 1200]))
    earlier = run.load_resolver().pipeline
    fine_tuned = resolve_pipeline(run.pipeline_path, make_box_dataset([40]), earlier=earlier)
    from_scratch = resolve_pipeline(find_pipeline("detect"), make_box_dataset([40]), OFFLINE_SETTINGS)
    assert fine_tuned.model.features[1].settings["strides"] == earlier.model.features[1].settings["strides"]
    assert from_scratch.model.features[1].settings["strides"] != earlier.model.features[1].settings["strides"]
    assert fine_tuned.model.size == from_scratch.model.size > earlier.model.size


def test_fine_tuning_derives_the_point_margin_again(store_pipeline):
    run = store_pipeline(make_point_dataset(overhang=0), "landmarks")
    earlier = run.load_resolver().pipeline
    fine_tuned = resolve_pipeline(run.pipeline_path, make_point_dataset(overhang=50), earlier=earlier)
    assert fine_tuned.model.heads[1].settings["margin"] == 0.28


def test_short_fine_tuning_keeps_the_earlier_input_size(store_pipeline):
    dataset = make_box_dataset([60])
    run = store_pipeline(dataset, settings=OFFLINE_SETTINGS | {"train.steps": 3000})
    earlier = run.load_resolver().pipeline
    from_scratch = resolve_pipeline(run.pipeline_path, dataset, {"train.steps": 100})
    fine_tuned = resolve_pipeline(run.pipeline_path, dataset, {"train.steps": 100}, earlier)
    assert from_scratch.model.size < fine_tuned.model.size == earlier.model.size
