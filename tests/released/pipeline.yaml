format: 1
model:
  features: [{use: timm, name: test_resnet, pretrained: false, max_stride: 8}, {use: pyramid, width: 16, strides: [4]}]
  anchors: grid
  heads:
    - {use: classify_localize, presence: classes, box: sides, loss: ciou, depth: 1}
    - {use: landmark, depth: 1}
  size: 64
data: {val_share: 0.25}
train:
  batch: 8
  lr: 5e-3
  precision: float32
  augment: [{use: affine, to_edge: 0.3}]
