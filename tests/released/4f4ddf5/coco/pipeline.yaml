format: 1
plugins: []
model:
  features:
    - {use: onnx, weights: pretrained/896957de/detector.onnx, name: yolox_nano, bgr: true, white: 255.0, freeze: 0, 
        freeze_depthwise: true}
  anchors: {use: grid, span: 4.0}
  heads:
    - {use: yolox}
  size: 96
  size_factor: 1.0
  scale: 0.75
data: {train: /blobs/boxes.json, val: null, val_share: 0.25, format: null, classes: null, flip_pairs: null, 
    skeleton: null}
train:
  minutes: null
  steps: 300
  patience: null
  seed: 0
  batch: 12
  crop: null
  lr: 0.0098
  pretrained_lr: 0.0018
  weight_decay: 0.05
  device: auto
  precision: float32
  assigner: {use: task_aligned, rows: 10, score_power: 0.5, iou_power: 6.0}
  optimiser: {use: muon, layers: hidden, warmup: 0.05, cooldown: 0.6, min_lr: 0.02}
  augment:
    - {use: affine, scale: 0.13, stretch: 0.0, shift: 0.1, degrees: 0.0, quarter_turns: false, patch: 0, on_objects: 0.7,
      to_edge: 0.0}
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
  max_detections: 300
