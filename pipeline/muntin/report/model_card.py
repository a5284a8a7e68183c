"""The model card of an exported file."""

import re
from pathlib import Path
from typing import Any

from muntin.inference.metadata import Resizing
from muntin.inference.model_file import read_metadata, read_model_file
from muntin.inference.session import open_session
from muntin.utils.formatting import collapse_whitespace

_NOT_RECORDED = "not recorded"
_LABEL_WIDTH = 24
_MARKDOWN_SYNTAX = re.compile(r"([\\`*_\[\]<>|&~])")


def build_model_card(file: Path) -> dict[str, Any]:
    """Return the facts about the ONNX `file` that `muntin inspect` prints. They include no image and no path."""
    content = read_model_file(file)
    session = open_session(content, str(file), 1, "cpu")
    metadata = read_metadata(session, str(file))
    (model_input,) = session.get_inputs()
    input_facts = {
        "name": model_input.name,
        "type": model_input.type.removeprefix("tensor(").removesuffix(")"),
        "shape": model_input.shape,
        **metadata.resizing.model_dump(),
        "range_16_bit": list(metadata.range_16_bit),
        "max_pixels": metadata.max_pixels,
    }
    if metadata.bands:
        input_facts["bands"] = list(metadata.bands)
    return {
        "classes": list(metadata.classes),
        "points": list(metadata.points),
        "skeleton": [[metadata.points[start], metadata.points[end]] for start, end in metadata.skeleton],
        "input": input_facts,
        "outputs": {output.name: output.shape for output in session.get_outputs()},
        "thresholds": dict(zip(metadata.classes, metadata.thresholds, strict=True)),
        "max_detections": metadata.predict.get("max_detections"),
        "precision": "INT8" if metadata.int8 else "float32",
        "megabytes": round(len(content) / 1e6, 2),
        **metadata.model_dump(include={"validation", "date", "version", "starting_weights"}),
    }


def format_model_card(card: dict[str, Any], markdown: bool = False) -> str:
    """Format a `card` from `build_model_card` as aligned text, or with `markdown`, as a table."""
    rows = {
        "Classes and thresholds": ", ".join(f"{name} {value:g}" for name, value in card["thresholds"].items()),
        "Points": ", ".join(card["points"]),
        "Skeleton": ", ".join(" to ".join(pair) for pair in card["skeleton"]),
        "Input": _describe_input(card["input"]),
        "Outputs": "; ".join(f"{name} {_format_shape(shape)}" for name, shape in card["outputs"].items()),
        "Most detections": str(card["max_detections"]),
        "Validation": _describe_validation(card["validation"] or {}),
        "File": f"{card['megabytes']:g} MB, {card['precision']}",
        "Exported": f"{card['date']}, by muntin {card['version']}" if card["date"] else _NOT_RECORDED,
        "Starting weights": _describe_starting_weights(card["starting_weights"]),
    }
    rows = {label: collapse_whitespace(text) for label, text in rows.items() if text}
    if not markdown:
        return "\n".join(f"{label}:".ljust(_LABEL_WIDTH) + text for label, text in rows.items())
    lines = ["# Model card", "", "| | |", "|---|---|"]
    for label, text in rows.items():
        escaped_text = _MARKDOWN_SYNTAX.sub(r"\\\1", text)
        lines.append(f"| {label} | {escaped_text} |")
    return "\n".join(lines)


def _describe_input(facts: dict[str, Any]) -> str:
    """Return the name, type, shape and resizing in the card's input `facts`."""
    resizing = Resizing(**{name: facts[name] for name in Resizing.model_fields})
    resize_rule = f"by {resizing.scale:g}" if resizing.scale else f"to a long side of {resizing.long_side}"
    text = f"{facts['name']}: {facts['type']} {_format_shape(facts['shape'])}, upright RGB, resized {resize_rule}"
    return f"{text} and tiled" if resizing.tiled else text


def _describe_validation(validation: dict[str, float]) -> str:
    """Return the metrics in `validation`, after the numbers of objects and images that they were measured on."""
    metrics = [f"{name} {value:.3f}" for name, value in validation.items() if name not in ("objects", "images")]
    if not metrics:
        return _NOT_RECORDED
    return (
        f"{validation.get('objects', 0)} objects in {validation.get('images', 0)} unseen images: {', '.join(metrics)}"
    )


def _describe_starting_weights(origins: list[dict[str, str]] | None) -> str:
    """Return the source and licence of each of `origins`. None means that the file does not record them."""
    if origins is None:
        return _NOT_RECORDED
    return "; ".join(f"{origin['source']} (licence: {origin['licence']})" for origin in origins) or "random"


def _format_shape(dimensions: list[int | str]) -> str:
    """Format `dimensions` as "[height, width, 3]"."""
    return f"[{', '.join(map(str, dimensions))}]"
