format: 1
plugins: []
model:
  features:
    - {use: timm, name: test_resnet, pretrained: false, weights: null, max_stride: 8, freeze: 16, freeze_depthwise: true}
    - use: pyramid
      width: 16
      strides: [4]
      depth: 0
  anchors: {use: grid, span: 8.0}
  heads:
    - {use: classify_localize, presence: classes, box: sides, loss: ciou, depth: 1, share_weights: true}
    - {use: landmark, method: vote, presence: null, point_scores: true, margin: 0.03, depth: 1, share_weights: true}
  size: 64
  size_factor: 1.0
  scale: 0.5
data: {train: /blobs/labels.json, val: null, val_share: 0.25, format: null, classes: null, flip_pairs: null, 
    skeleton: null}
train:
  minutes: null
  steps: 400
  patience: null
  seed: 0
  batch: 8
  crop: null
  lr: 0.008
  pretrained_lr: 0.5
  weight_decay: 0.05
  device: auto
  precision: float32
  assigner: {use: task_aligned, rows: 10, score_power: 0.5, iou_power: 6.0}
  optimiser: {use: muon, layers: hidden, warmup: 0.05, cooldown: 0.6, min_lr: 0.02}
  augment:
    - {use: affine, scale: 0.13, stretch: 0.0, shift: 0.05, degrees: 5.0, quarter_turns: false, patch: 0, on_objects: 
        0.7, to_edge: 0.1}
    - {use: flip, chance: 0.5}
    - {use: colour, brightness: 0.3, contrast: 0.3, saturation: 0.4, cast: 0.2}
predict:
  window: {use: whole, size: null}
  select: {use: nms, iou: 0.6, vote: true}
  mirror: false
  thresholds: null
  precision: null
  recall: null
  min_score: null
  max_detections: 100
