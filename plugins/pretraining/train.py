"""Pretrain muntin's three detectors together.

    python -m pretraining.train CORPUS_DIRECTORY WEIGHTS_DIRECTORY OUTPUT_DIRECTORY --minutes 15 --compile

WEIGHTS_DIRECTORY holds timm's .safetensors files of both backbones and DINOv2, each under its model name. The same
command resumes an interrupted run from OUTPUT_DIRECTORY.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from muntin_plugins.pretrained import ARCHITECTURES
from pretraining.corpus import Corpus, decode_shard
from pretraining.features import DINO_MODEL_NAME, FeatureTeacher
from pretraining.losses import LOSS_NAMES
from pretraining.network import PretrainingNetwork
from pretraining.trainer import PretrainingTrainer, save_atomically

_CHECKPOINT_SECONDS = 60
_PCA_IMAGE_COUNT = 1024


def build_feature_teacher(stems: list[Path], weights_directory: Path, device: torch.device) -> FeatureTeacher:
    """Fit the teacher's projection to evenly spaced images of the decoded shards at `stems`."""
    shards = [np.load(stem.with_suffix(".npy"), mmap_mode="r") for stem in stems]
    spacing = max(1, sum(map(len, shards)) // _PCA_IMAGE_COUNT)
    sample = torch.from_numpy(np.concatenate([images[::spacing] for images in shards]))
    return FeatureTeacher(weights_directory / f"{DINO_MODEL_NAME}.safetensors", sample.to(device))


def build_trainer(corpus: Corpus, weights_directory: Path, batch_size: int, use_compile: bool) -> PretrainingTrainer:
    """Return a trainer that is ready for its first step."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    networks = [PretrainingNetwork(architecture, weights_directory) for architecture in ARCHITECTURES]
    for network in networks:
        network.to(corpus.class_masks.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    trainer = PretrainingTrainer(networks, corpus, batch_size, use_compile)
    trainer.prepare_steps()
    return trainer


def run_training(trainer: PretrainingTrainer, output_directory: Path, budget_seconds: float) -> None:
    """Train until `budget_seconds` have passed in all, and save a checkpoint and the detectors every minute."""
    checkpoint_path = output_directory / "checkpoint.safetensors"
    step, seconds = trainer.load_checkpoint(checkpoint_path) if checkpoint_path.exists() else (0, 0.0)
    torch.manual_seed(step)
    start_time = time.monotonic() - seconds
    print(f"From step {step}. The losses of each network are {', '.join(LOSS_NAMES)}.", flush=True)
    while seconds < budget_seconds:
        checkpoint_seconds = min(seconds + _CHECKPOINT_SECONDS, budget_seconds)
        while seconds < checkpoint_seconds:
            trainer.take_step(seconds / budget_seconds)
            if torch.cuda.is_available() and step % 8 == 0:
                torch.cuda.synchronize()  # The schedule follows the clock, so few steps may be queued.
            step += 1
            seconds = time.monotonic() - start_time
        losses = trainer.pop_mean_losses()
        print(f"Step {step}, {seconds:.0f} s:", *losses.double().round(decimals=3).tolist(), flush=True)
        if not losses.isfinite().all():
            raise SystemExit(f"A loss is not finite at step {step}. {checkpoint_path} has the last finite state.")
        trainer.save_checkpoint(checkpoint_path, step, seconds)
        for network in trainer.networks:
            save_atomically(network.get_detector_state(), output_directory / f"{network.name}.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("corpus_directory", "weights_directory", "output_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, default=15, help="the time of the training steps")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    options = parser.parse_args()
    cache_directory = options.output_directory / "decoded"
    cache_directory.mkdir(parents=True, exist_ok=True)
    shard_paths = sorted(options.corpus_directory.glob("shard-*.npz"))
    with ProcessPoolExecutor() as pool:
        stems = list(pool.map(partial(decode_shard, cache_directory=cache_directory), shard_paths))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    teacher = build_feature_teacher(stems, options.weights_directory, device)
    image_count = sum(len(np.load(stem.with_suffix(".npz"))["sizes"]) for stem in stems)
    corpus = Corpus(image_count, device)
    for stem in stems:
        corpus.add_shard(stem, teacher)
    trainer = build_trainer(corpus, options.weights_directory, options.batch_size, options.compile)
    run_training(trainer, options.output_directory, 60 * options.minutes)


if __name__ == "__main__":
    main()
