# For boxes, given a GPU or half an hour: a stronger backbone, a wider and deeper neck, larger inputs and a mirrored view.
model:
  features: [{use: timm, name: efficientnet_lite0.ra_in1k}, {use: pyramid, width: 96, depth: 1}]
  anchors: {use: grid}
  heads: [{use: classify_localize, presence: p_c, box: distributions, loss: ciou, depth: 1}]
  size_factor: 1.2
train:
  assigner: {use: task_aligned, iou_power: 3}
  augment: [mixup, affine, flip, colour]
predict:
  mirror: true
