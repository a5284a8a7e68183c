"""Compare `muntin train` with the peer, and score the exported file on the test split.

    python benchmarks/training.py SPLITS bccd raccoon --fractions 0.33 1 --seeds 0 1 2 --out results

SPLITS holds a directory for each dataset, with train.json and test.json. Each run is kept in results, and adds a line
to results/training.jsonl. results/training.png shows accuracy against training time for all lines so far. Any other
option, such as `-p coco`, goes to `muntin train`.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from muntin.runs.directory import RunDirectory
from racing import MUNTIN_COMMAND
from scoring import score_model


class PeerBaseline(NamedTuple):
    """The settings of YOLOv5nu with a COCO-pretrained backbone and neck, and its AP on the test split."""

    input_size: int
    epoch_count: int
    ap: float


PEER_BASELINES = {
    "bccd": PeerBaseline(320, 30, 0.611),
    "raccoon": PeerBaseline(256, 50, 0.575),
    "aquarium": PeerBaseline(416, 30, 0.333),
    "glue-tubes": PeerBaseline(320, 50, 0.812),
    "cable-damage": PeerBaseline(416, 15, 0.326),
    "street": PeerBaseline(416, 30, 0.354),
}


def build_peer_command(split_directory: Path) -> list[str | Path]:
    """Return the command line of peer.py for `split_directory`, whose name must be in `PEER_BASELINES`."""
    input_size = PEER_BASELINES[split_directory.name].input_size
    return [sys.executable, Path(__file__).with_name("peer.py"), split_directory / "train.json", str(input_size)]


def estimate_peer_seconds(split_directory: Path) -> float:
    """Time an epoch of the peer on this machine, and return the seconds of all the epochs of its baseline."""
    stdout = subprocess.check_output(build_peer_command(split_directory))
    epoch_seconds = float(stdout.splitlines()[-1])
    return PEER_BASELINES[split_directory.name].epoch_count * epoch_seconds


def train_and_score(
    split_directory: Path, seconds: float, seed: int, run_directory: Path, train_arguments: list[str]
) -> dict[str, float]:
    """Run `muntin train` on train.json for `seconds`, and return its metrics on test.json and its time and memory."""
    command = [*MUNTIN_COMMAND, "train", split_directory / "train.json", "--out", run_directory, "--overwrite"]
    command += ["--minutes", str(seconds / 60), "--seed", str(seed), *train_arguments]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"muntin train failed on {split_directory}")
    overhead_seconds = time.perf_counter() - start_time - seconds
    run = RunDirectory(run_directory)
    last_record = json.loads(run.metrics_log_path.read_text().splitlines()[-1])
    return {
        "seconds": seconds,
        "steps": last_record["step"],
        **score_model(run.model, split_directory / "test.json"),
        "overhead_seconds": overhead_seconds,
        "peak_gb": usage.ru_maxrss / 1e6,
    }


def plot_results(records: list[dict], output_path: Path) -> None:
    """Plot AP against the fraction of the peer's time for each dataset. Records of fixed budgets are skipped."""
    from matplotlib.figure import Figure

    records_by_dataset = {}
    for name in PEER_BASELINES:
        dataset_records = [record for record in records if record["set"] == name and "fraction" in record]
        if dataset_records:
            records_by_dataset[name] = dataset_records
    if not records_by_dataset:
        return
    row_count = math.ceil(len(records_by_dataset) / 3)
    figure = Figure(figsize=(10, 3 * row_count), layout="constrained")
    for axes, name in zip(figure.subplots(row_count, 3).flat, records_by_dataset, strict=False):
        peer_ap = PEER_BASELINES[name].ap
        fractions = [record["fraction"] for record in records_by_dataset[name]]
        aps = [record["AP"] for record in records_by_dataset[name]]
        axes.axhline(peer_ap, color="grey", linewidth=0.8, linestyle=":")
        axes.plot(fractions, aps, "o", label="muntin")
        axes.plot(1, peer_ap, "s", color="grey", label="YOLOv5nu")
        axes.set(title=name, xlabel="fraction of the peer's training time", ylabel="test AP", xlim=(0, 1.1))
        axes.margins(y=0.3)
        legend_entries = axes.get_legend_handles_labels()
    figure.legend(*legend_entries, loc="outside upper center", ncols=2)
    figure.savefig(output_path, dpi=100)


def compute_budgets(options: argparse.Namespace, split_directory: Path) -> dict[float, dict[str, float]]:
    """Return each training budget in seconds, with the fields of its record that relate it to the peer's time."""
    if options.minutes:
        return {60 * minutes: {} for minutes in options.minutes}
    peer_seconds = options.peer_seconds or estimate_peer_seconds(split_directory)
    return {
        fraction * peer_seconds: {"fraction": fraction, "peer_seconds": peer_seconds} for fraction in options.fractions
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("splits", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--fractions", type=float, nargs="+", default=[1 / 3], help="budgets, of the peer's time")
    parser.add_argument("--minutes", type=float, nargs="+", help="fixed budgets instead, with no peer")
    parser.add_argument("--peer-seconds", type=float, help="the peer's time on this machine, if it is known")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, required=True)
    options, train_arguments = parser.parse_known_args()
    options.out.mkdir(parents=True, exist_ok=True)
    results_path = options.out / "training.jsonl"
    for dataset_name in options.sets:
        split_directory = options.splits / dataset_name
        for seconds, peer_fields in compute_budgets(options, split_directory).items():
            for seed in options.seeds:
                run_directory = options.out / f"{dataset_name}-{seconds:.0f}s-{seed}"
                metrics = peer_fields | train_and_score(split_directory, seconds, seed, run_directory, train_arguments)
                rounded_metrics = {name: round(value, 3) for name, value in metrics.items()}
                line = json.dumps({"set": dataset_name, "seed": seed} | rounded_metrics)
                print(line, flush=True)
                with results_path.open("a") as results_file:
                    print(line, file=results_file)
    records = [json.loads(line) for line in results_path.read_text().splitlines()]
    plot_results(records, options.out / "training.png")


if __name__ == "__main__":
    main()
