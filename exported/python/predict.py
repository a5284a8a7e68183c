import json, os, sys  # Usage: python predict.py MODEL IMAGE
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It must be set before onnxruntime loads.
import numpy, onnxruntime, PIL.Image, PIL.ImageOps
session, image = onnxruntime.InferenceSession(sys.argv[1]), PIL.Image.open(sys.argv[2])
if image.mode[0] in "IF" or ";16" in str(image.tile): sys.exit("The image has over 8 bits. Use `muntin predict`.")
classes = json.loads(session.get_modelmeta().custom_metadata_map["muntin"])["classes"]
keys = [{"boxes": "box", "scores": "score", "labels": "label"}.get(arg.name, arg.name) for arg in session.get_outputs()]
outputs = session.run(None, {"image": numpy.asarray(PIL.ImageOps.exif_transpose(image).convert("RGB"))})
rows = [dict(zip(keys, values, strict=True)) for values in zip(*(array.tolist() for array in outputs), strict=True)]
print(json.dumps({"image": sys.argv[2], "detections": [row | {"label": classes[row["label"]]} for row in rows]}))
