"""Simulate the labelling loop, with the published labels as the corrections.

    python benchmarks/picking.py SPLIT --seeds 0 1 2

A model trains on 20 random images. `muntin pick` adds 20 from the rest of train.json, and random choice adds 20 or 40.
Each subset then trains a new model, which is scored on test.json. Any other option goes to `muntin train`.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import muntin
from muntin.cli.main import app
from muntin.runs.directory import RunDirectory
from scoring import score_model

INITIAL_COUNT = 20
ADDED_COUNT = 20


def simulate_labelling(
    split_directory: Path, seed: int, step_count: int, train_arguments: list[str], output_directory: Path
) -> dict[str, float]:
    """Return the test AP on the initial images, and after each way of adding images. Runs go to `output_directory`."""
    coco = json.loads((split_directory / "train.json").read_text())
    for image in coco["images"]:
        image["file_name"] = str((split_directory / image["file_name"]).resolve())
    order = np.random.default_rng(seed).permutation(len(coco["images"]))
    images = [coco["images"][index] for index in order]

    def train_on_subset(run_name: str, subset: list[dict]) -> float:
        """Train on the COCO images `subset`, and return the test AP."""
        image_ids = {image["id"] for image in subset}
        annotations = [annotation for annotation in coco["annotations"] if annotation["image_id"] in image_ids]
        labels_path = output_directory / f"{run_name}.json"
        labels_path.write_text(json.dumps(coco | {"images": subset, "annotations": annotations}))
        run = RunDirectory(output_directory / run_name)
        arguments = ["train", labels_path, "--steps", step_count, "--seed", seed, "--out", run.directory]
        app([*map(str, arguments), *train_arguments], result_action="return_value")
        return round(score_model(run.model, split_directory / "test.json")["AP"], 3)

    initial_images = images[:INITIAL_COUNT]
    initial_ap = train_on_subset("first", initial_images)
    initial_model_path = RunDirectory(output_directory / "first").model
    candidates = {image["file_name"]: image for image in images[INITIAL_COUNT:]}
    selection = muntin.pick(initial_model_path, list(candidates), count=ADDED_COUNT, out=output_directory / "next")
    picked_images = [candidates[record["source"]] for record in selection["picked"]]
    return {
        "first": initial_ap,
        "picked": train_on_subset("picked", initial_images + picked_images),
        "random": train_on_subset("random", images[: INITIAL_COUNT + ADDED_COUNT]),
        "random, half as many again": train_on_subset("more", images[: INITIAL_COUNT + 2 * ADDED_COUNT]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("split", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=500)
    options, train_arguments = parser.parse_known_args()
    for seed in options.seeds:
        with TemporaryDirectory() as directory:
            ap_by_subset = simulate_labelling(options.split, seed, options.steps, train_arguments, Path(directory))
        print(json.dumps({"set": options.split.name, "seed": seed} | ap_by_subset), flush=True)


if __name__ == "__main__":
    main()
