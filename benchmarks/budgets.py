"""Plot test accuracy against training time, from the results of `training.py --minutes`.

    python benchmarks/budgets.py SET PICTURE.png RESULTS [RESULTS ...]

Each RESULTS directory is one curve, which is labelled with the directory's name.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

PUBLISHED_AP50 = {"aquarium": 0.790, "cable-damage": 0.910}
"""YOLOv5s, trained on a GPU at 640 pixels (Roboflow 100; Ciaglia et al., 2022)."""


def read_curve(results_directory: Path, dataset_name: str, metric: str) -> list[tuple[float, float]]:
    """Return the (minutes, `metric`) pair of each run on `dataset_name`, sorted by minutes."""
    lines = (results_directory / "training.jsonl").read_text().splitlines()
    records = map(json.loads, lines)
    return sorted((record["seconds"] / 60, record[metric]) for record in records if record["set"] == dataset_name)


def main(dataset_name: str, output_path: Path, results_directories: list[Path]) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ["AP", "AP50"], strict=True):
        for directory in results_directories:
            minutes, values = zip(*read_curve(directory, dataset_name, metric), strict=True)
            axes.semilogx(minutes, values, "o-", label=directory.name)
        axes.set_xticks(minutes, [f"{tick:g}" for tick in minutes])
        axes.minorticks_off()
        axes.set(xlabel="minutes of training", ylabel=f"test {metric} on {dataset_name}")
    if dataset_name in PUBLISHED_AP50:
        axes.axhline(PUBLISHED_AP50[dataset_name], color="grey", linestyle=":", label="YOLOv5s on a GPU, published")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(output_path, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), [Path(argument) for argument in sys.argv[3:]])
