"""The pipeline in which the tests run the laws of `muntin.testing`."""

TRUNCATED_RESNET = {"use": "timm", "name": "test_resnet", "pretrained": False, "max_stride": 8}
MINIMAL_BACKBONE = {"model.features": [TRUNCATED_RESNET, {"use": "pyramid", "width": 32, "strides": [8]}]}
"""Overrides that drop the `tiny` preset's levels beyond stride 8, which account for most of the time of a trace."""
