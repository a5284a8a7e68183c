# For objects that lie at an angle: `detect` with rotated boxes.
model:
  features: [{use: timm}, {use: pyramid}]
  anchors: {use: grid}
  heads: [{use: rotated_box}]
