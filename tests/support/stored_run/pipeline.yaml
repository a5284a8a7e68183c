format: 2
plugins: []
model:
  features:
    - {use: timm, name: test_resnet, pretrained: false, weights: null, max_stride: 8, freeze: 16, freeze_depthwise: true}
    - use: pyramid
      width: 16
      strides: [4]
      depth: 0
  anchors: {use: grid, span: 4.0}
  heads:
    - {use: classify_localize, presence: p_c, box: distributions, loss: ciou, depth: 1, share_weights: true}
    - {use: landmark, method: vote, presence: null, point_scores: true, margin: 0.03, depth: 1, share_weights: true}
  size: 64
  size_factor: 1.0
  scale: 0.5
data: {train: null, val: null, val_share: 0.0, format: null, classes: null, bands: null, flip_pairs: null, skeleton: 
    null}
train:
  minutes: null
  steps: 800
  patience: null
  seed: 0
  batch: 8
  crop: null
  lr: 0.005
  pretrained_lr: 0.04
  weight_decay: 0.05
  device: auto
  precision: float32
  assigner: {use: task_aligned, rows: 10, score_power: 0.5, iou_power: 6.0}
  optimiser: {use: muon, layers: hidden, warmup: 0.05, cooldown: 0.6, min_lr: 0.02}
  augment:
    - {use: affine, scale: 0.14, stretch: 0.0, shift: 0.1, degrees: 5.0, quarter_turns: false, patch: 0, on_objects: 0.7,
      to_edge: 0.3}
predict:
  window: {use: whole, size: null}
  select: {use: nms, iou: 0.6, vote: true}
  mirror: false
  thresholds: null
  precision: null
  recall: null
  min_score: null
  max_detections: 100
derived: {model.features.0.weights: null, model.features.0.freeze: 16, model.features.0.freeze_depthwise: true, 
    model.features.1.depth: 0, model.anchors.span: 4.0, model.heads.0.share_weights: true, model.heads.1.method: vote, 
    model.heads.1.presence: null, model.heads.1.point_scores: true, model.heads.1.margin: 0.03, 
    model.heads.1.share_weights: true, model.size_factor: 1.0, model.scale: 0.5, train.seed: 0, train.pretrained_lr: 
    0.04, train.weight_decay: 0.05, train.assigner.use: task_aligned, train.assigner.rows: 10, 
    train.assigner.score_power: 0.5, train.assigner.iou_power: 6.0, train.optimiser.use: muon, train.optimiser.layers: 
    hidden, train.optimiser.warmup: 0.05, train.optimiser.cooldown: 0.6, train.optimiser.min_lr: 0.02, 
    train.augment.0.scale: 0.14, train.augment.0.stretch: 0.0, train.augment.0.shift: 0.1, train.augment.0.degrees: 5.0, 
    train.augment.0.quarter_turns: false, train.augment.0.patch: 0, train.augment.0.on_objects: 0.7, predict.window.use: 
    whole, predict.window.size: null, predict.select.use: nms, predict.select.iou: 0.6, predict.select.vote: true, 
    predict.mirror: false, predict.max_detections: 100}
