# A toy from random weights, for trying things offline. `muntin.testing` puts stages into it.
model:
  features: [{use: timm, name: test_resnet, pretrained: false}, {use: pyramid, width: 32, strides: [8]}]
  anchors: {use: grid}
  heads: [{use: classify_localize, presence: classes, loss: ciou}]
