# For boxes on a small device: `detect` with a narrow backbone, whose weights come with muntin, and a narrow neck.
model:
  features: [{use: timm, name: muntin_nano}, {use: pyramid, width: 32}]
  anchors: {use: grid}
  heads: [{use: classify_localize, presence: p_c, box: distributions, loss: ciou, depth: 1}]
