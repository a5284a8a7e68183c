# For people, vehicles, animals and everyday things: Megvii's YOLOX, pretrained on COCO.
model:
  features: [{use: onnx, name: yolox_nano}]
  anchors: {use: grid}
  heads: [{use: yolox}]
