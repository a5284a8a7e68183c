# Rotated boxes on the layers of Megvii's YOLOX, pretrained on COCO.
model:
  features: [{use: onnx, name: yolox_nano}]
  anchors: {use: grid}
  heads: [{use: rotated_box}]
