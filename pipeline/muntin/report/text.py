"""Formatting the commands' results as text. The command line imports this, so it must load no heavy library."""

import json
from collections.abc import Callable, Mapping
from html import escape
from itertools import groupby
from typing import Any

from muntin.evaluation.caveats import describe_caveats
from muntin.utils.formatting import collapse_whitespace

_CLASS_COLUMNS = ("objects", "AP", "AP50", "threshold", "precision", "recall", "count_error")


class CommandResult(dict[str, Any]):
    """A dictionary of `values` that prints, and shows in a notebook, as the text that `describe` makes of it."""

    def __init__(self, values: Mapping[str, Any], describe: Callable[[Any], str]) -> None:
        super().__init__(values)
        self._describe = describe

    def __str__(self) -> str:
        return self._describe(self)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def describe_metrics(metrics: dict[str, Any]) -> str:
    """Format the result of `muntin eval`."""

    def format_metrics(*keys: str) -> str:
        return _format_named_numbers({key: metrics[key] for key in keys if key in metrics})

    rows = [["class", *(column.replace("_", " ") for column in _CLASS_COLUMNS)]]
    for name, class_metrics in metrics["classes"].items():
        rows.append([collapse_whitespace(name), *(_format_number(class_metrics[key]) for key in _CLASS_COLUMNS)])
    lines = [
        f"{metrics['images']} images, {metrics['objects']} objects. {metrics['verdict']}.",
        *describe_caveats(metrics),
        f"AP {metrics['AP']:.3f} ({_format_interval(metrics['AP_interval'])})",
        f"AP50 {metrics['AP50']:.3f} ({_format_interval(metrics['AP50_interval'])})",
        format_metrics("AP75", "AP_small", "AP_medium", "AP_large", "AP_uncapped", "AP50_uncapped"),
        "At the thresholds: " + format_metrics("precision", "recall", "F1", "images_missed", "empty_images_flagged"),
        "",
        *_format_table(rows, column_width=12),
    ]
    if "points" in metrics:
        point_errors = ", ".join(f"{name} {_format_number(error)}" for name, error in metrics["points"].items())
        lines += [
            "",
            format_metrics("point_error_px", "median_point_error_px", "normalised_point_error", "PCK", "OKS_AP"),
            f"Pixels by point: {point_errors}",
        ]
    for name, summary in metrics.get("shape_errors", {}).items():
        keys = [f"{name}_error_{summary['unit']}", f"{name}_accuracy", f"non_upright_{name}_accuracy"]
        lines += ["", format_metrics(*keys)]
    for name, errors in metrics.get("fields", {}).items():
        lines += ["", f"{name}: {_format_named_numbers(errors)}"]
    return "\n".join(lines)


def describe_comparison(result: dict[str, Any]) -> str:
    """Format the `result` of `muntin compare`."""
    ap_label = next(iter(result["measures"].values()))["label"]
    rows = [["", "objects", "A", "B", "B - A"]]

    def add_row(label: str, object_count: int | str, value_a: float | None, value_b: float | None) -> None:
        difference = None if value_a is None or value_b is None else value_b - value_a
        numbers = [_format_number(value_a), _format_number(value_b), _format_number(difference, "+")]
        rows.append([label, str(object_count), *numbers])

    for name, values in result["classes"].items():
        add_row(f"{ap_label}, {collapse_whitespace(name)}", values["objects"], values["A"], values["B"])
    for values in result["measures"].values():
        add_row(values["label"], result["objects"], values["A"], values["B"])
    for key in ("AP50", "latency_ms", "megabytes"):
        add_row(key.replace("_", " "), "", result["A"][key], result["B"][key])
    interval = _format_interval(result["AP_difference_interval"], "+")
    lines = [
        result["verdict"],
        f"A is {collapse_whitespace(result['A']['name'])}, and B is {collapse_whitespace(result['B']['name'])}.",
        result["explanation"],
        f"{ap_label} difference {result['AP_difference']:+.3f} ({interval})",
        *result["notes"],
        "",
        *_format_table(rows, column_width=10),
    ]
    return "\n".join(lines)


def describe_picks(result: dict[str, Any]) -> str:
    """Format the `result` of `muntin pick`."""
    lines = [f"{collapse_whitespace(pick['file'])}: {collapse_whitespace(pick['reason'])}" for pick in result["picked"]]
    summary = f"Picked {len(lines)} of {result['candidates']} into {result['folder']}."
    if result["labels"]:
        summary += f" Their pre-labels are in {result['labels']}."
    return "\n".join([*lines, summary])


def describe_training_plan(plan: dict[str, Any]) -> str:
    """Format the result of `muntin inspect` on labels: the cost of each stage, and the derived settings."""
    width, height = plan["input"]
    rows = [[f"for an input of {width}x{height}", "parameters", "multiplies"]]
    output_column = ["outputs"]
    for stage in plan["stages"]:
        rows.append([f"{stage['kind']} {stage['name']}", f"{stage['parameters']:,}", f"{stage['multiplies']:,}"])
        output_column.append(" ".join("x".join(map(str, shape)) for shape in stage["shapes"]))
    rows.append(["all", f"{plan['parameters']:,}", f"{plan['multiplies']:,}"])
    output_column.append("")
    table = _format_table(rows, column_width=16)
    coverage = plan["anchor_coverage"]
    coverage_text = (
        f"{coverage['covered']:.0%} of the objects have an anchor shape at an IoU of 0.5. "
        f"The mean best IoU is {coverage['mean_iou']:.2f}."
    )
    if not coverage["matters"]:
        coverage_text += " This assigner matches by the predictions, so that hardly matters."
    lines = [
        *(f"{line}  {shapes}".rstrip() for line, shapes in zip(table, output_column, strict=True)),
        "",
        f"{plan['trainable_parameters']:,} parameters would train.",
        coverage_text,
        "",
        "Chosen from the data:",
        *(f"  {key}: {json.dumps(value)}" for key, value in plan["chosen"].items()),
    ]
    return "\n".join(lines)


def describe_stages(stages: list[dict[str, Any]]) -> str:
    """Format the result of `muntin plugins`: the `stages` of each kind, with their settings."""
    sections = []
    for kind, stages_of_kind in groupby(stages, key=lambda stage: stage["kind"]):
        lines = [kind]
        for stage in stages_of_kind:
            lines.append(f"  {stage['name']} ({stage['distribution']}): {stage.get('unavailable') or stage['summary']}")
            for name, setting in stage.get("settings", {}).items():
                default = json.dumps(setting["default"]) if "default" in setting else "(required)"
                assignment = f"{name}: {default}"
                lines.append(f"      {assignment:<24}  {setting.get('description', '')}".rstrip())
        sections.append("\n".join(lines))
    return "\n\n".join(sections)


def describe_benchmark(result: dict[str, Any]) -> str:
    """Format the `result` of `muntin bench`."""
    sizes = ", ".join(f"{width}x{height}" for width, height in result["image_sizes"])
    latencies = ", ".join(f"{name} {value:.1f} ms" for name, value in result["latency_ms"].items())
    return (
        f"Images of {sizes}, on {result['provider']}. Threads: {result['threads']}.\n"
        f"Latency over {result['calls']} calls: {latencies}\n"
        f"Throughput: {result['images_per_second']:.1f} images a second, without decoding"
    )


def describe_data_check(result: dict[str, Any]) -> str:
    """Format the `result` of `muntin check`."""
    splits = result["splits"]
    rows = [["", *splits, "smallest", "median", "largest"], ["images", *(split["images"] for split in splits.values())]]
    for name in result["objects"]:
        object_counts = [split["objects"].get(name, 0) for split in splits.values()]
        sides = [f"{side:.0f} px" for side in result["sizes"].get(name, {}).values()]
        rows.append([collapse_whitespace(name), *object_counts, *sides])
    lines = [*result["notes"], "", *_format_table(rows, column_width=10), ""]
    if result["points"]:
        lines.append(f"Points: {', '.join(result['points'])}.")
    lines += [
        f"Images: {result['images']} in all, {result['usable_images']} usable, {result['empty_images']} labelled as "
        f"empty, {result['images_without_label_file']} with no label file.",
        f"Crowds and difficult objects, which are ignored: {result['ignored_objects']}.",
        f"Problems: {len(result['problems'])}.",
        *result["problems"],
    ]
    return "\n".join(lines)


def describe_anchors(result: dict[str, Any]) -> str:
    """Format the `result` of `muntin anchors`: a list of boxes, or under `--fit`, YAML for a pipeline file."""
    if "count" in result:
        lines = [f"{result['count']:,} anchors"]
        for box in result.get("boxes", []):
            lines.append("".join(f"{coordinate:10.2f}" for coordinate in box))
        return "\n".join(lines)
    lines = [
        f"# {phase.capitalize()}: {result[phase]['covered']:.0%} of {result['objects']} objects have an anchor at an "
        f"IoU of 0.5. The mean best IoU is {result[phase]['mean_iou']:.2f}."
        for phase in ("before", "after")
    ]
    lines += ["model:", f"  size: {result['size']}", "  anchors:"]
    lines += [
        f"    {key}: {value}" for key, value in result.items() if key not in ("size", "objects", "before", "after")
    ]
    return "\n".join(lines)


def _format_table(rows: list[list[Any]], column_width: int) -> list[str]:
    """Return `rows` as lines. The first column is left-aligned, and each other is right-aligned in `column_width`."""
    label_width = max(len(row[0]) for row in rows)
    return [label.ljust(label_width) + "".join(f"{cell:>{column_width}}" for cell in cells) for label, *cells in rows]


def _format_number(value: float | None, sign: str = "") -> str:
    """Format a float `value` with three decimals and the `sign` option, an integer as it is, and None as "-"."""
    if value is None:
        return "-"
    return f"{value:{sign}.3f}" if isinstance(value, float) else str(value)


def _format_named_numbers(values: dict[str, float | None]) -> str:
    """Format `values` as "AP small 0.500, AP medium -"."""
    return ", ".join(f"{key.replace('_', ' ')} {_format_number(value)}" for key, value in values.items())


def _format_interval(bounds: list[float] | None, sign: str = "") -> str:
    """Format the `bounds` of a 95% interval, or say why there are none."""
    if not bounds:
        return "too few images for an interval"
    lower, upper = bounds
    return f"95%: {_format_number(lower, sign)} to {_format_number(upper, sign)}"
