"""Compare muntin with the peer on a few training images. The peer gets five times muntin's training time.

    python benchmarks/few_images.py SPLITS/street --weights PEER.safetensors --images 20 --seconds 30

Any other option, such as `-p coco`, goes to `muntin train`.
"""

import argparse
import json
import random
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from training import PEER_BASELINES, build_peer_command, estimate_peer_seconds, train_and_score

PEER_TIME_FACTOR = 5


def write_subset(split_directory: Path, image_count: int, parent_directory: Path) -> Path:
    """Copy the labels of `split_directory`, with `image_count` random training images and all test images.

    Return the copy's directory, which is in `parent_directory` and has the name of `split_directory`.
    """
    subset_directory = parent_directory / split_directory.name
    subset_directory.mkdir()
    for file_name in ("train.json", "test.json"):
        coco = json.loads((split_directory / file_name).read_text())
        if file_name == "train.json":
            coco["images"] = random.Random(0).sample(coco["images"], image_count)
        for image in coco["images"]:
            image["file_name"] = str((split_directory / image["file_name"]).resolve())
        image_ids = {image["id"] for image in coco["images"]}
        coco["annotations"] = [annotation for annotation in coco["annotations"] if annotation["image_id"] in image_ids]
        (subset_directory / file_name).write_text(json.dumps(coco))
    return subset_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("split", type=Path)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=30)
    options, train_arguments = parser.parse_known_args()
    with TemporaryDirectory() as directory:
        subset_directory = write_subset(options.split, options.images, Path(directory))
        baseline = PEER_BASELINES[options.split.name]
        metrics = train_and_score(subset_directory, options.seconds, 0, Path(directory, "run"), train_arguments)
        print("muntin:", json.dumps(metrics))

        epoch_seconds = estimate_peer_seconds(subset_directory) / baseline.epoch_count
        epoch_count = round(PEER_TIME_FACTOR * options.seconds / epoch_seconds)
        command = build_peer_command(subset_directory)
        command += ["--epochs", str(epoch_count), "--weights", options.weights]
        command += ["--test", subset_directory / "test.json"]
        stdout = subprocess.check_output(command, text=True)
        print(f"peer, {epoch_count} epochs:", stdout.splitlines()[-1])


if __name__ == "__main__":
    main()
