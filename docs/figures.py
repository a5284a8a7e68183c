"""Draw the figures of docs/methods.md from what trained models compute. It needs matplotlib.

python docs/figures.py DEMO_RUN LANDMARKS_RUN IMAGE_WITH_POINTS
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import torch

from muntin.config.resolver import parse_overrides
from muntin.io.images import read_image
from muntin.model import box_centres, box_sizes, create_centred_boxes
from muntin.model.run import Run
from muntin_plugins.heads.box_coders import BOX_CODERS

OUTPUT_DIRECTORY = Path(__file__).with_name("images")


def predict_image(run_directory: Path, pixels, **predict_settings):
    """Return the run's detector under `predict_settings`, and all of its predictions for the image `pixels`."""
    overrides = parse_overrides({f"predict.{key}": value for key, value in predict_settings.items()})
    detector, _ = Run(run_directory).load_detector(overrides)
    return detector, detector.decode_outputs(*detector.run_network(torch.tensor(pixels)))


def create_panels(*titles: str, height: float):
    """Start a figure that is `height` inches high, and return one panel without axes for each of `titles`."""
    _, panels = plt.subplots(1, len(titles), figsize=(10, height), layout="constrained")
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=11)
        panel.axis("off")
    return panels


def draw_image(panel, pixels, boxes=(), colour="yellow", line_width=1.5) -> None:
    """Draw the image `pixels` on `panel`, with the outlines of `boxes`."""
    panel.imshow(pixels, extent=(0, pixels.shape[1], pixels.shape[0], 0), interpolation="nearest")
    for x1, y1, x2, y2 in boxes:
        panel.add_patch(plt.Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, linewidth=line_width))


def draw_heatmap(panel, anchors, values, **options) -> None:
    """Draw the [N] `values` of one grid of [N, 4] `anchors` on `panel`. `options` go to `pcolormesh`."""
    centres = box_centres(anchors).round(decimals=2)
    xs = centres[:, 0].unique()
    ys = centres[:, 1].unique()
    panel.pcolormesh(xs, ys, values.reshape(len(ys), len(xs)), cmap="inferno", **options)


def draw_target_figure(run_directory: Path, pixels) -> None:
    """Draw an anchor near a car that the run detects in `pixels`, and that anchor's target vector."""
    detector, predictions = predict_image(run_directory, pixels)
    detections = detector.postprocess(predictions, detector.thresholds)
    classes = detector.task.classes
    box = detections["boxes"][detections["labels"].tolist().index(classes.index("car"))]
    side = 1.25 * box_sizes(box).max()
    anchor = create_centred_boxes(box_centres(box) + side * torch.tensor([0.05, -0.15]), side)

    image_panel, text_panel = create_panels(
        "An anchor (white), and an object's box", "The row that this anchor should give", height=3.2
    )
    draw_image(image_panel, pixels, [box], line_width=2)
    draw_image(image_panel, pixels, [anchor], "white", line_width=2)
    image_panel.plot(*box_centres(box), "y+", markersize=14)
    x1, y1, x2, y2 = anchor
    image_panel.set(xlim=(x1 - side / 2, x2 + side / 2), ylim=(y2 + side / 5, y1 - side / 5))

    names = ["p_c", "b_x", "b_y", "b_h", "b_w", *(f"c_{index + 1}" for index in range(len(classes)))]
    values = [1, *BOX_CODERS["fractions"].encode(box, anchor).tolist(), *(name == "car" for name in classes)]
    meanings = ["there is an object", "its centre, across", "its centre, down", "its height", "its width", *classes]
    lines = [f"{name}  {value:<5.2g} {meaning}" for name, value, meaning in zip(names, values, meanings, strict=True)]
    text_panel.text(0.2, 0.5, "\n".join(lines), family="monospace", fontsize=12, va="center", linespacing=1.7)


def draw_suppression_figure(run_directory: Path, pixels) -> None:
    """Draw the run's boxes in `pixels` before and after non-maximum suppression."""
    detector, predictions = predict_image(run_directory, pixels, min_score=0.25)
    candidate_boxes = predictions.boxes[predictions.scores.amax(-1) >= 0.25]
    kept_boxes = detector.postprocess(predictions, detector.thresholds)["boxes"]
    titles = f"{len(candidate_boxes)} predictions score 0.25 or more", f"{len(kept_boxes)} are kept"
    before_panel, after_panel = create_panels(*titles, height=3.7)
    draw_image(before_panel, pixels, candidate_boxes, line_width=0.6)
    draw_image(after_panel, pixels, kept_boxes)


def draw_windows_figure(run_directory: Path, pixels) -> None:
    """Draw some sliding windows on `pixels`, and the run's score maps under both window strategies."""
    _, naive = predict_image(run_directory, pixels, window={"use": "naive", "scales": [0.7]})
    _, convolutional = predict_image(run_directory, pixels, window={"use": "convolutional", "scales": [0.7]})
    max_difference = (naive.scores - convolutional.scores).abs().max()
    titles = f"naive: {len(naive.preds):,} passes", f"convolutional: one pass, within {max_difference:.0e}"
    image_panel, *score_panels = create_panels("Some windows at a scale of 0.7", *titles, height=2.6)
    best_index = int(naive.scores.amax(-1).argmax())
    draw_image(image_panel, pixels, naive.anchors[:4], "white", line_width=0.8)
    draw_image(image_panel, pixels, naive.anchors[[best_index]])
    for panel, predictions in zip(score_panels, (naive, convolutional), strict=True):
        draw_image(panel, 0 * pixels)
        draw_heatmap(panel, predictions.anchors, predictions.scores.amax(-1), vmin=0, vmax=1)


def draw_voting_figure(run_directory: Path, pixels) -> None:
    """Draw the best detection's points in `pixels` before and after voting, and the heatmap of the most moved one."""
    detector, predictions = predict_image(run_directory, pixels)
    head, preds = list(detector.network.split_by_head(predictions.preds))[-1]
    kept = predictions.scores.amax(-1).argmax()[None]
    regressed_points = head.decode(preds[kept], predictions.anchors[kept])["landmarks"][0]
    voted_points = head.refine(kept, preds, predictions.anchors)["landmarks"][0]
    distances = (regressed_points - voted_points)[:, :2].norm(dim=-1)
    point_index = int((distances * (voted_points[:, 2] > 0.8)).argmax())
    point_name = detector.task.points[point_index]

    titles = "Points regressed from the object", f"The heatmap of {point_name}", "Points after voting"
    panels = create_panels(*titles, height=3.6)
    for panel, points in zip(panels, (regressed_points, None, voted_points), strict=True):
        draw_image(panel, pixels)
        if points is None:
            heatmap = preds[:, head.columns.index(f"heatmap of {point_name}")]
            draw_heatmap(panel, predictions.anchors, heatmap, vmin=heatmap.max() - 14, alpha=0.7)
        else:
            panel.scatter(*points[:, :2].T, s=14, color="cyan")
            panel.scatter(*points[point_index, :2], s=60, color="yellow", edgecolor="black")
        panel.set(xlim=(0, pixels.shape[1]), ylim=(pixels.shape[0], 0))


@torch.no_grad()
def write_figures(demo_run: Path, landmarks_run: Path, landmarks_image: Path) -> None:
    """Write every figure into `OUTPUT_DIRECTORY`."""
    street_scene = read_image(demo_run / "samples/scene-000.png")
    figures = [
        ("target", draw_target_figure, demo_run, street_scene),
        ("suppression", draw_suppression_figure, demo_run, street_scene),
        ("windows", draw_windows_figure, demo_run, street_scene),
        ("voting", draw_voting_figure, landmarks_run, read_image(landmarks_image)),
    ]
    for name, draw_figure, run_directory, pixels in figures:
        draw_figure(run_directory, pixels)
        plt.savefig(OUTPUT_DIRECTORY / f"{name}.png", dpi=90)


if __name__ == "__main__":
    write_figures(*map(Path, sys.argv[1:]))
