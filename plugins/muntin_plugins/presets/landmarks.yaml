# The default for points: the detector on one fine map, whose cells vote on where each point is.
model:
  features: [{use: timm}, {use: pyramid, strides: [8], depth: 1}]
  anchors: {use: grid, span: 8}
  heads:
    - {use: classify_localize, presence: classes, box: sides, loss: ciou, depth: 1}
    - {use: landmark, depth: 1}
train:
  augment: [{use: affine, shift: 0.05, to_edge: 0.1}, flip, colour]
