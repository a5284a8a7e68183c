"""One 100x50 image with a cat at (10, 10, 30, 40) and a dog at (50, 5, 90, 25), as each annotation tool exports it.

The documents are literals, so that they are independent of muntin's own writers. A data set is a dictionary from
relative paths to contents, for `write_files`.
"""

import json
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image

from muntin.config.registry import Registry
from muntin.data import VISIBLE
from muntin.data.reading.readers import read_labels

REGISTRY = Registry()
EXPECTED_BOXES = [("cat", [10, 10, 30, 40]), ("dog", [50, 5, 90, 25])]
CAT_BOXES = EXPECTED_BOXES[:1]
EXPECTED_POINTS = [{"nose": [10, 10], "tail": [30, 40]}]
YOLO_ROWS = "0 0.2 0.5 0.2 0.6\n1 0.7 0.3 0.4 0.4\n"
CVAT_CAT_ATTRIBUTES = 'xtl="10" ytl="10" xbr="30" ybr="40"'
LABEL_STUDIO_INFO = {"info": {"contributor": "Label Studio"}}
GENERATED_IMAGE = object()
"""A placeholder content, for which `write_files` saves a unique noise image."""


def make_voc_xml(objects=EXPECTED_BOXES, file_name="a.jpg", extra_xml=""):
    """Return a VOC document of the (class name, box) pairs `objects`, with `extra_xml` inside each object."""
    elements = "".join(
        f"<object><name>{class_name}</name>{extra_xml}<bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for class_name, (x1, y1, x2, y2) in objects
    )
    size = "<size><width>100</width><height>50</height></size>"
    path = f"<path>C:\\old\\{file_name}</path>"
    return f"<annotation><filename>{file_name}</filename>{path}{size}{elements}</annotation>"


def make_coco_document(file_name="a.jpg"):
    """Return a COCO document of the image `file_name`, with the cat as a box and the dog as a polygon."""
    return {
        "images": [{"id": 1, "file_name": file_name, "width": 100, "height": 50}],
        "categories": [{"id": 7, "name": "cat"}, {"id": 90, "name": "dog"}],
        "annotations": [
            {"image_id": 1, "category_id": 7, "bbox": [10, 10, 20, 30]},
            {"image_id": 1, "category_id": 90, "segmentation": [[50, 5, 90, 10, 60, 25]]},
        ],
    }


def make_coco_with_annotations(*annotations, **top_level_keys):
    """Return a COCO document of `annotations`, which are cats on a.jpg unless they say otherwise."""
    records = [{"image_id": 1, "category_id": 7} | annotation for annotation in annotations]
    return make_coco_document() | {"annotations": records} | top_level_keys


def make_cvat_xml(shapes):
    """Return a CVAT document of a.jpg with the XML elements `shapes`."""
    return f'<annotations><image name="a.jpg" width="100" height="50">{shapes}</image></annotations>'


def make_label_studio_region(shape_type, class_name, image_size=(100, 50), **value):
    """Return a Label Studio result with the keys of `value`, except that `id` and `parentID` go to its top level."""
    link_keys = {key: value.pop(key) for key in ("id", "parentID") if key in value}
    return {
        "type": f"{shape_type}labels",
        "from_name": "label",
        "original_width": image_size[0],
        "original_height": image_size[1],
        "value": value | {f"{shape_type}labels": [class_name]},
        **link_keys,
    }


def make_label_studio_tasks(*annotations):
    """Return a Label Studio export of one task, an upload of a.jpg, with `annotations`."""
    return [{"data": {"image": "/data/upload/3/0f3a9c1e-a.jpg"}, "annotations": list(annotations)}]


def make_labelme_document(*shapes):
    """Return a LabelMe document of a.jpg. Each of `shapes` is a label, a type, points and optionally a group id."""
    keys = ("label", "shape_type", "points", "group_id")
    records = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return {"shapes": records, "imagePath": "..\\photos\\a.jpg", "imageWidth": 100, "imageHeight": 50}


BOX_DATASETS = {
    "coco official": {"annotations/instances_train2017.json": make_coco_document(), "train2017/a.jpg": GENERATED_IMAGE},
    "coco roboflow": {"train/_annotations.coco.json": make_coco_document(), "train/a.jpg": GENERATED_IMAGE},
    "coco cvat": {"annotations/instances_default.json": make_coco_document(), "images/default/a.jpg": GENERATED_IMAGE},
    "yolo roboflow": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [cat, dog]\n",
        "train/images/a.jpg": GENERATED_IMAGE,
        "train/labels/a.txt": YOLO_ROWS,
    },
    "yolo polygons from another machine": {
        "data.yaml": "path: D:\\sets\\pets\ntrain: /home/me/pets/images/train\ntest:\nnames:\n  1: dog\n  0: cat\n",
        "images/train/a.jpg": GENERATED_IMAGE,
        "labels/train/a.txt": "0 0.1 0.2 0.3 0.2 0.2 0.8\n1 0.5 0.1 0.9 0.1 0.9 0.5 0.5 0.5\n",
    },
    "darknet": {
        "obj.names": "cat\ndog\n",
        "train.txt": "data/obj/a.jpg\n",
        "obj/a.jpg": GENERATED_IMAGE,
        "obj/a.txt": YOLO_ROWS,
    },
    "labelimg": {"classes.txt": "cat\ndog\n", "a.JPG": GENERATED_IMAGE, "a.txt": YOLO_ROWS},
    "voc": {
        "Annotations/a.xml": make_voc_xml(),
        "JPEGImages/a.jpg": GENERATED_IMAGE,
        "SegmentationClass/a.png": GENERATED_IMAGE,
    },
    "voc renamed": {"a.xml": make_voc_xml(file_name="IMG_7.jpg"), "a.png": GENERATED_IMAGE},
    "csv": {
        "boxes.csv": "filename,kind,xmin,xmax,ymin,ymax\na.jpg,cat,10,30,10,40\na.jpg,dog,50,90,5,25\n",
        "images/a.jpg": GENERATED_IMAGE,
    },
    "csv from a spreadsheet": {
        "BOXES.CSV": "Pets, 2024\n\nImage;Label;X;Y;Width;Height\nA.JPG;cat;10,0;10;20;30\n;;;;;\n"
        '"A.JPG"; dog;50;5;40;20\n',
        "a.jpg": GENERATED_IMAGE,
    },
    "cvat": {
        "annotations.xml": make_cvat_xml(
            '<box label="cat" xtl="5" ytl="15" xbr="35" ybr="35" rotation="90"/>'
            '<ellipse label="dog" cx="70" cy="15" rx="20" ry="10"/>'
        ),
        "images/a.jpg": GENERATED_IMAGE,
    },
    "label studio": {
        "project-3.json": make_label_studio_tasks(
            {
                "result": [
                    make_label_studio_region("rectangle", "cat", x=10, y=20, width=20, height=60),
                    make_label_studio_region("polygon", "dog", points=[[50, 10], [90, 20], [60, 50]]),
                ]
            }
        ),
        "a.jpg": GENERATED_IMAGE,
    },
    "labelme": {
        "labels/a.json": make_labelme_document(
            ("cat", "rectangle", [[30, 40], [10, 10]]), ("dog", "polygon", [[50, 5], [90, 9], [60, 25]])
        ),
        "photos/a.jpg": GENERATED_IMAGE,
    },
}

# A cat at (10, 10, 30, 40), with its nose at (10, 10) and its tail at (30, 40).
POINT_DATASETS = {
    "yolo": {
        "data.yaml": "train: .\nnames: [cat]\nkpt_shape: [3, 3]\n"
        "kpt_names: {0: [nose, ear, tail]}\nflip_idx: [2, 1, 0]\n",
        "a.txt": "0 0.2 0.5 0.2 0.6 0.1 0.2 2 0 0 0 0.3 0.8 1\n",
        "a.jpg": GENERATED_IMAGE,
    },
    "cvat": {
        "annotations.xml": make_cvat_xml(
            '<skeleton label="cat"><points label="nose" points="10,10"/><points label="ear" outside="1" points="1,1"/>'
            '<points label="tail" points="30,40"/></skeleton>'
        ),
        "a.jpg": GENERATED_IMAGE,
    },
    "label studio": {
        "export.json": make_label_studio_tasks(
            {
                "result": [
                    make_label_studio_region("keypoint", "nose", x=10, y=20, parentID="box"),
                    make_label_studio_region("rectangle", "cat", x=10, y=20, width=20, height=60, id="box"),
                    make_label_studio_region("keypoint", "tail", x=30, y=80),
                ]
            }
        ),
        "a.jpg": GENERATED_IMAGE,
    },
    "labelme": {
        "a.json": make_labelme_document(("nose", "point", [[10, 10]], 4), ("tail", "point", [[30, 40]], 4)),
        "a.jpg": GENERATED_IMAGE,
    },
    "deeplabcut": {
        "labeled-data/day1/CollectedData_me.csv": "scorer,,,me,me,me,me,me,me\nbodyparts,,,nose,nose,"
        "ear,ear,tail,tail\n"
        "coords,,,x,y,x,y,x,y\nlabeled-data,day1,a.jpg,9.5,9.5,,,29.5,39.5\n",
        "labeled-data/day1/a.jpg": GENERATED_IMAGE,
        "labeled-data/day2/a.jpg": GENERATED_IMAGE,
    },
    "lightning pose on windows": {
        "CollectedData.csv": "scorer,me,me,me,me\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"
        "labeled-data\\day1\\a.jpg,9.5,9.5,29.5,39.5\n",
        "labeled-data/day1/a.jpg": GENERATED_IMAGE,
    },
}


def encode_oriented_jpeg(orientation, seed=0):
    """Return the bytes of a 100x50 noise JPEG with the EXIF `orientation`."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    buffer = BytesIO()
    make_noise_image(seed).save(buffer, "JPEG", exif=exif)
    return buffer.getvalue()


def make_noise_image(seed, size=(100, 50)):
    """Return an image of smooth noise, which is not a near-duplicate of that of any other `seed`."""
    pixels = np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size)


def write_files(directory, files, encode=str.encode):
    """Write `files` under `directory`, and return it.

    A content is `GENERATED_IMAGE`, an image, bytes, text or a JSON value. `encode` converts the last two to bytes.
    """
    for seed, (name, content) in enumerate(files.items()):
        file = directory / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if content is GENERATED_IMAGE:
            make_noise_image(seed).save(file)
        elif isinstance(content, Image.Image):
            content.save(file)
        elif isinstance(content, bytes):
            file.write_bytes(content)
        else:
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            file.write_bytes(encode(text))
    return directory


def write_and_read_labels(directory, files, **options):
    """Write `files` as `write_files` does, and return the `Dataset` that is read from `directory`."""
    return read_labels(write_files(directory, files, **options), REGISTRY)


def read_single_image_labels(directory, file_name, content, image=GENERATED_IMAGE):
    """Write the label file `file_name` with `content` beside `image` as a.jpg, and return the `Dataset`."""
    return write_and_read_labels(directory, {file_name: content, "a.jpg": image})


def get_named_boxes(dataset, image_index=0):
    """Return the class name and the rounded box of each object of an image of `dataset`."""
    objects = dataset.images[image_index].objects
    class_names = [dataset.task.classes[label] for label in objects.labels]
    return list(zip(class_names, objects.boxes.round(2).tolist(), strict=True))


def get_boxes_by_file_name(dataset):
    """Return the result of `get_named_boxes` for each image of `dataset`, by its file name."""
    return {image.path.name: get_named_boxes(dataset, index) for index, image in enumerate(dataset.images)}


def get_visible_points(dataset, image_index=0):
    """Return, for each object of an image of `dataset`, the rounded x and y of its visible points by name."""
    points_by_object = []
    for points in dataset.images[image_index].objects.fields["landmarks"].round(2).tolist():
        named_points = zip(dataset.task.points, points, strict=True)
        points_by_object.append({name: [x, y] for name, (x, y, state) in named_points if state == VISIBLE})
    return points_by_object


def assert_contains(message, *values):
    """Assert that `message` contains each of `values`, such as a location, a key and a number."""
    missing_values = [value for value in values if str(value) not in str(message)]
    assert not missing_values, f"{missing_values} not in {str(message)!r}"
