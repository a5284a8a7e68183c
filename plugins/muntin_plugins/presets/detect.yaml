# The default for boxes: a pretrained backbone, a small FPN/PAN neck, and task-aligned assignment.
model:
  features: [{use: timm}, {use: pyramid}]
  anchors: {use: grid}
  heads: [{use: classify_localize, presence: p_c, box: distributions, loss: ciou, depth: 1}]
