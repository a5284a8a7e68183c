"""The example pipeline file of the manual."""

from muntin.config.resolver import PipelineResolver, parse_overrides
from support.pipelines import write_pipeline

EXAMPLE_PIPELINE = """\
# The 14-pixel window network. Change one word to slide it naively.
model:
  features: [{use: overfeat, widths: [16, 400, 400]}]
  anchors: {use: window}
  heads: [{use: classify_localize, loss: mixed}]
predict:
  window: {use: convolutional, scales: [1, 0.7, 0.5]}
  select: {use: nms, iou: 0.3}
"""


def load_pipeline(directory, text, *assignments):
    """Write `text` to a pipeline file in `directory`, and load it with the KEY=VALUE `assignments`."""
    return PipelineResolver(write_pipeline(directory, text), parse_overrides(assignments)).pipeline
