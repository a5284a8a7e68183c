"""The 80 classes of COCO, in the order of a detector's outputs."""

_NAMES = """
person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign,
parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella, handbag,
tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard,
tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot,
hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier,
toothbrush
"""
COCO_CLASSES = [name.strip() for name in _NAMES.split(",")]
_SYNONYMS = {
    "people": "person",
    "pedestrian": "person",
    "human": "person",
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "vehicle": "car",
}
_AMBIGUOUS_NAMES = {"mouse"}  # COCO's class is the computer device, and a user's is usually the animal.


def find_coco_index(name: str) -> int | None:
    """Return the index in `COCO_CLASSES` of the class `name` or its synonym, ignoring case, separators and plurals."""
    normalised_name = name.casefold().replace("_", " ").replace("-", " ").strip()
    for plural_suffix in ("", "s", "es"):
        singular_name = normalised_name.removesuffix(plural_suffix)
        coco_name = _SYNONYMS.get(singular_name, singular_name)
        if coco_name in COCO_CLASSES and coco_name not in _AMBIGUOUS_NAMES:
            return COCO_CLASSES.index(coco_name)
    return None
