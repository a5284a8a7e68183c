"""Pretraining, and pipelines that start from its files."""

import io
import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file

from muntin.data import Task
from muntin.model import Targets
from muntin_plugins.coco_classes import COCO_CLASSES
from muntin_plugins.features.errors import WeightsMismatchError
from muntin_plugins.pretrained import ARCHITECTURES
from pretraining.corpus import Corpus, decode_shard
from pretraining.exclude import mark_near_duplicates
from pretraining.network import PretrainingNetwork
from pretraining.pack import pack_sets
from pretraining.sources import SourceImage, infer_aspect_ratio
from pretraining.trainer import PretrainingTrainer
from support.networks import assemble_network

ARCHITECTURE_BY_NAME = {architecture.name: architecture for architecture in ARCHITECTURES}
IMAGE_COUNT = 6


def create_source_image(seed):
    """Return a dark, unevenly shaded image with one white rectangle."""
    generator = np.random.default_rng(seed)
    image = Image.fromarray(generator.integers(0, 60, (6, 8, 3), np.uint8)).resize((400, 300))
    left, top = generator.integers(10, 150, 2).tolist()
    ImageDraw.Draw(image).rectangle([left, top, left + 159, top + 119], fill="white")
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    boxes = np.float32([[0, left / 400, top / 300, (left + 160) / 400, (top + 120) / 300]])
    return SourceImage(buffer.getvalue(), boxes, 1.0)


class ConstantTeacher:
    def compute_features(self, images):
        return 0.1


def write_shard(directory, benchmark_suffix=".jpg"):
    """Pack IMAGE_COUNT images into `directory`, with a mirrored copy of the first among the benchmark images."""
    sources = [create_source_image(seed) for seed in range(IMAGE_COUNT)]
    pack_sets({0: sources[:3], 2: sources[3:]}, directory, "sets")
    benchmark_directory = directory / "benchmarks"
    benchmark_directory.mkdir()
    mirrored_image = Image.open(io.BytesIO(sources[0].content)).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    mirrored_image.save(benchmark_directory / f"mirrored{benchmark_suffix}")
    mark_near_duplicates(directory, benchmark_directory)
    return directory / "shard-sets-00.npz"


def load_corpus(shard_path):
    cache_directory = shard_path.with_name("decoded")
    cache_directory.mkdir()
    corpus = Corpus(IMAGE_COUNT, torch.device("cpu"))
    corpus.add_shard(decode_shard(shard_path, cache_directory), ConstantTeacher())
    return corpus


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return load_corpus(write_shard(tmp_path_factory.mktemp("corpus")))


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_corpus_excludes_copies_of_benchmark_images(suffix, tmp_path):
    corpus = load_corpus(write_shard(tmp_path, suffix))
    assert np.load(tmp_path / "excluded-sets-00.npy").tolist() == [True] + [False] * (IMAGE_COUNT - 1)
    assert corpus.image_count == IMAGE_COUNT - 1


@pytest.mark.parametrize("mosaic_fraction", [0.0, 1.0])
def test_boxes_follow_the_sampled_pixels(corpus, mosaic_fraction):
    torch.manual_seed(0)
    batch = corpus.sample_batch(8, torch.tensor(mosaic_fraction))
    assert set(batch.set_indices.tolist()) == {0, 2} and batch.is_real.sum() >= 8
    for image, boxes, is_real in zip(batch.images, batch.boxes, batch.is_real, strict=True):
        is_white = image.mean(0) > 0.55  # The padding is 0.45.
        for x1, y1, x2, y2 in boxes[is_real].round().int().tolist():
            assert is_white[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].float().mean() > 0.95
        if not mosaic_fraction:
            assert is_white.sum() == pytest.approx((x2 - x1) * (y2 - y1), rel=0.05)


@pytest.mark.parametrize("size", [(640, 427), (333, 500), (612, 612)])
def test_aspect_ratio_is_recovered_from_coco_decimals(size):
    boxes = np.array([[12.34, 56.78, 101.13, 77.07], [200.01, 3.29, 45.67, 250.91]])
    fractions = np.column_stack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]]) / np.tile(size, 2)
    text = "\n".join("0 " + " ".join(f"{value:.6f}" for value in row) for row in fractions)
    assert infer_aspect_ratio(text.encode()) == size[0] / size[1]


@pytest.mark.slow
def test_resumed_step_equals_an_uninterrupted_one(corpus, tmp_path):
    def build_trainer():
        trainer = PretrainingTrainer(
            [PretrainingNetwork(ARCHITECTURE_BY_NAME["nano"], tmp_path)], corpus, 2, use_compile=False
        )
        trainer.prepare_steps()
        return trainer

    first, second = build_trainer(), build_trainer()
    first.take_step(0.3)
    first.save_checkpoint(tmp_path / "checkpoint.safetensors", step=1, seconds=2.5)
    initial_state = first.networks[0].get_detector_state()
    assert second.load_checkpoint(tmp_path / "checkpoint.safetensors") == (1, 2.5)
    for trainer in (first, second):
        torch.manual_seed(1)
        trainer.take_step(0.4)
    expected, actual = (trainer.networks[0].get_detector_state() for trainer in (first, second))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert not torch.equal(initial_state["heads.0.last.0.bias"], expected["heads.0.last.0.bias"])


def write_detector(name, directory):
    """Return a pretraining network with random weights that float16 holds exactly, and its detector's file."""
    architecture = ARCHITECTURE_BY_NAME[name]
    torch.manual_seed(0)
    if name != "nano":
        state = timm.create_model(architecture.backbone).state_dict()
        save_file(state, directory / f"{architecture.backbone}.safetensors")
    network = PretrainingNetwork(architecture, directory)
    with torch.no_grad():
        network.objectness_offsets.normal_(std=0.1)
        for parameter in network.parameters():
            parameter.copy_(parameter.half())
        for _ in range(20):  # BatchNorm needs statistics, or the maps would vanish.
            network(torch.rand(2, 3, 64, 64), torch.zeros(2, dtype=torch.int64), torch.tensor([True, False]))
    path = directory / "detector.safetensors"
    save_file(network.get_detector_state(), path)
    return network.eval(), path


def load_pretrained_network(preset, task, settings):
    network = assemble_network(preset, task, {f"model.features.{key}": value for key, value in settings.items()})
    network.load_pretrained()
    return network


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "preset", "settings"),
    [
        ("detect", "detect", {}),
        ("detect", "detect", {"0.max_stride": 16, "1.strides": [8, 16]}),
        ("large", "large", {}),
        ("nano", "nano", {}),
    ],
)
def test_pipeline_starts_with_the_outputs_of_the_pretrained_network(name, preset, settings, tmp_path):
    source, path = write_detector(name, tmp_path)
    network = load_pretrained_network(preset, Task(classes=("cars", "person")), settings | {"0.weights": path})
    network.initialise_heads(tuple)
    images = 255 * torch.rand(1, 3, 96, 128)
    with torch.no_grad():
        actual, _ = network(images)
        outputs = source(images / 255, torch.tensor([0]), torch.tensor(["0.max_stride" in settings]))
    classes = outputs.classes[..., [COCO_CLASSES.index("car"), COCO_CLASSES.index("person")]]
    expected = torch.cat([outputs.objectness[..., None], outputs.bins, classes], -1)[:, : actual.shape[1]]
    assert expected.std(1).min() > 1e-3
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_unknown_class_starts_from_the_class_that_scores_its_objects_highest(tmp_path, capsys):
    _, path = write_detector("detect", tmp_path)
    tensors = load_file(path)
    for level in range(3):
        tensors[f"heads.0.last.{level}.bias"][[0, COCO_CLASSES.index("bear") - len(COCO_CLASSES)]] = 9
    save_file(tensors, path)
    network = load_pretrained_network("detect", Task(classes=("raccoon",)), {"0.weights": path}).eval()
    images = 255 * torch.rand(1, 3, 96, 128)
    with torch.no_grad():
        box = network.decode_boxes(*network(images))[:, 100:101]
    is_real = torch.tensor([[True]])
    network.initialise_heads(lambda: [(images, Targets(box, torch.tensor([[0]]), is_real, ~is_real, {}))])
    assert "raccoon from bear" in capsys.readouterr().err
    assert network.heads[0].last[0].bias[-1] == 9


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["landmarks", "rotated"])
def test_other_heads_start_from_the_same_neck_and_hidden_layer(preset, tmp_path):
    source, path = write_detector("detect", tmp_path)
    task = Task(classes=("part",), points=("left", "right") if preset == "landmarks" else ())
    network = load_pretrained_network(preset, task, {"0.weights": path})
    torch.testing.assert_close(network.features[1].top_down.state_dict(), source.features[1].top_down.state_dict())
    for head in network.heads:
        torch.testing.assert_close(head.hidden[0].state_dict(), source.heads[0].hidden[0].state_dict())


@pytest.mark.slow
def test_file_of_another_size_is_refused_and_a_run_opens_without_its_file(tmp_path, train):
    _, path = write_detector("detect", tmp_path)
    with pytest.raises(WeightsMismatchError, match="efficientnet_lite0"):
        load_pretrained_network("large", Task(classes=("part",)), {"0.weights": path})
    run = train(pipeline="detect", steps=2, set={"model.features.0.weights": path, "model.size": 64})
    path.unlink()
    assert json.loads(run.metrics_log_path.read_text().splitlines()[-1])["step"] == 2
    assert run.load_detector()[0].task.classes
