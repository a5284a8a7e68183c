# One object an image: a single prediction [p_c, b_x, b_y, b_h, b_w, classes] for the whole of it.
model:
  features: [{use: timm}, {use: pyramid, strides: [16]}, {use: pool}]
  anchors: {use: image}
  heads: [{use: classify_localize, loss: ciou}]
train:
  batch: 8
  lr: 2e-3
