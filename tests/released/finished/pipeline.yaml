format: 1
plugins: []
model:
  features:
    - {use: timm, name: test_resnet, pretrained: false, weights: null, max_stride: 8, freeze: 16, freeze_depthwise: true}
    - use: pyramid
      width: 16
      strides: [4]
  anchors: {use: grid, span: 4.0}
  heads:
    - {use: classify_localize, presence: classes, box: sides, loss: ciou, depth: 1}
    - {use: landmark, method: vote, presence: null, point_scores: true, depth: 1}
  size: 64
  scale: 0.5
data: {train: /blobs/labels.json, val: null, val_share: 0.25, format: null, classes: null, flip_pairs: null}
train:
  minutes: null
  steps: 600
  seed: 0
  batch: 8
  crop: null
  lr: 0.005
  pretrained_lr: 0.04
  weight_decay: 0.05
  device: auto
  precision: float32
  assigner: {use: task_aligned, rows: 10, score_power: 0.5, iou_power: 6.0}
  augment:
    - {use: affine, scale: 0.13, shift: 0.1, degrees: 5.0, quarter_turns: false, patch: 0, on_objects: 0.7, to_edge: 0.3}
predict:
  window: {use: whole, size: null}
  select: {use: nms, iou: 0.6, vote: true}
  thresholds: {disc: 0.42, 鱼: 0.42}
  precision: null
  recall: null
  min_score: null
  max_detections: 100
