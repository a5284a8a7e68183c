"""Copies of exported files with modified metadata."""

import json

import onnx


def copy_with_metadata(source, target, **changes):
    """Copy the model `source` to `target` with `changes` to its metadata, and return `target`.

    `predict` is merged with the stored section, and its `min_score` also replaces the graph's thresholds.
    """
    model = onnx.load(source)
    metadata = json.loads(model.metadata_props[0].value)
    predict_changes = changes.pop("predict", {})
    if "min_score" in predict_changes:
        (initializer,) = (tensor for tensor in model.graph.initializer if tensor.name == "thresholds")
        thresholds = 0 * onnx.numpy_helper.to_array(initializer) + predict_changes["min_score"]
        initializer.CopyFrom(onnx.numpy_helper.from_array(thresholds, initializer.name))
    metadata |= changes | {"predict": metadata["predict"] | predict_changes}
    onnx.helper.set_model_props(model, {"muntin": json.dumps(metadata)})
    onnx.save(model, target)
    return target
