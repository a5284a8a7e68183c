# What `large` means for labels with points: `landmarks` on its backbone, neck and larger inputs.
model:
  features: [{use: timm, name: efficientnet_lite0.ra_in1k}, {use: pyramid, width: 96, strides: [8], depth: 1}]
  anchors: {use: grid, span: 8}
  heads:
    - {use: classify_localize, presence: classes, box: sides, loss: ciou, depth: 1}
    - {use: landmark, depth: 1}
  size_factor: 1.3
train:
  augment: [{use: affine, shift: 0.05, to_edge: 0.1}, flip, colour]
