# The default detector, with a second head for each object's direction.
model:
  features: [timm, pyramid]
  anchors: grid
  heads:
    - {use: classify_localize, presence: classes, box: sides, loss: ciou, depth: 1}
    - direction
