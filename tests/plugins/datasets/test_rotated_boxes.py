"""Every reader reads an angle or a corner list, or reports it. shapely gives the expected shapes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from shapely import affinity
from shapely.geometry import Polygon, box

from muntin import MuntinError
from support.label_sets import GENERATED_IMAGE, make_coco_with_annotations, make_voc_xml, write_and_read_labels

SIZE = (200, 100)
IMAGE = Image.new("RGB", SIZE)


def compute_corners(degrees, width=80, height=16):
    """Return the [4, 2] corners of a box at the image's centre, rotated clockwise by `degrees`."""
    upright = box(100 - width / 2, 50 - height / 2, 100 + width / 2, 50 + height / 2)
    return np.array(affinity.rotate(upright, degrees).exterior.coords[:4])


def join_numbers(values, separator=" "):
    return separator.join(f"{value:.6f}" for value in np.ravel(values))


def format_elements(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def make_voc_files(**children):
    return {"a.xml": f"<annotation><object><name>ship</name>{format_elements(**children)}</object></annotation>"}


def make_csv_files(**columns):
    return {"a.csv": f"filename,class,{','.join(columns)}\na.png,ship,{','.join(map(str, columns.values()))}\n"}


def make_coco_files(**annotation):
    document = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "ship"}]}
    return {"a.json": document | {"annotations": [{"image_id": 1, "category_id": 1} | annotation]}}


def make_cvat_files(shape):
    return {"a.xml": f'<annotations><image name="a.png" width="200" height="100">{shape}</image></annotations>'}


def make_labelme_files(**shape):
    return {"a.json": {"imagePath": "a.png", "shapes": [{"label": "ship", "shape_type": "rectangle"} | shape]}}


def name_corners(template, vertices, corners=None):
    """Return the coordinates of `corners`, keyed by `template` formatted with each axis and each of `vertices`."""
    rows = zip(vertices, CORNERS if corners is None else corners, strict=True)
    return {
        template.format(axis=axis, vertex=vertex): value
        for vertex, row in rows
        for axis, value in zip("xy", row, strict=True)
    }


def read_with_image(directory, files):
    return write_and_read_labels(directory, files | {"a.png": IMAGE})


CORNERS = compute_corners(35)
RADIANS = math.radians(35)
BOUNDS = dict(zip(("xmin", "ymin", "xmax", "ymax"), Polygon(CORNERS).bounds, strict=True))
BNDBOX = format_elements(**BOUNDS)
NUMBERED_CORNERS = name_corners("{axis}{vertex}", range(1, 5))
DIOR_VERTICES = ("left_top", "right_top", "right_bottom", "left_bottom")
YOLO_BOX = "0 0.5 0.5 0.4 0.16"
CENTRE_BOX = {"cx": 100, "cy": 50, "w": 80, "h": 16}
DOTA_ROW = f"{join_numbers(CORNERS)} ship 0"
LABEL_STUDIO_ELLIPSE = {
    "type": "ellipselabels",
    "original_width": 200,
    "original_height": 100,
    "value": {"x": 50, "y": 50, "radiusX": 20, "radiusY": 8, "rotation": 35, "ellipselabels": ["ship"]},
}
FAIR1M_POINTS = "".join(f"<point>{x},{y}</point>" for x, y in [*CORNERS, CORNERS[0]])

ROTATED_DATASETS = {
    "yolo degrees": {"a.txt": f"{YOLO_BOX} -145"},
    "yolo radians": {"a.txt": f"{YOLO_BOX} {RADIANS + math.pi}"},
    "yolo declared unit": {"a.txt": f"{YOLO_BOX} 35", "data.yaml": "names: [ship]\nangle_unit: degrees"},
    "yolo angle and score": {"a.txt": f"{YOLO_BOX} {RADIANS} 0.9", "data.yaml": "names: [a]\nangle_unit: radians"},
    "csv degrees": make_csv_files(**CENTRE_BOX, angle=35),
    "csv radians": make_csv_files(**CENTRE_BOX, theta=RADIANS),
    "csv fractions": make_csv_files(cx=0.5, cy=0.5, w=0.4, h=0.16, Rotation_deg=35),
    "csv numbered corners": make_csv_files(**NUMBERED_CORNERS),
    "csv corners from 0": make_csv_files(width=200, height=100, **name_corners("{axis}{vertex}", range(4))),
    "csv fractional corners": make_csv_files(
        **name_corners("{vertex}_{axis}", ("tl", "tr", "br", "bl"), CORNERS / SIZE)
    ),
    "csv predictions": make_csv_files(**BOUNDS, **name_corners("corners.{vertex}.{axis}", range(4))),
    "voc ssdd": make_voc_files(
        bndbox=BNDBOX, rotated_bndbox=format_elements(rotated_bbox_theta=55, **NUMBERED_CORNERS)
    ),
    "voc dior": make_voc_files(robndbox=format_elements(**name_corners("{axis}_{vertex}", DIOR_VERTICES)), angle=35),
    "voc robndbox beside bndbox": make_voc_files(bndbox=BNDBOX, robndbox=format_elements(**CENTRE_BOX, angle=RADIANS)),
    "voc numbered polygon": make_voc_files(polygon=format_elements(**NUMBERED_CORNERS)),
    "voc corners in bndbox": make_voc_files(bndbox=format_elements(**name_corners("{axis}{vertex}", range(4)))),
    "voc fair1m": {
        "a.xml": "<annotation><objects><object><possibleresult><name>ship</name></possibleresult>"
        f"<points>{FAIR1M_POINTS}</points></object></objects></annotation>"
    },
    "coco detectron2": make_coco_files(bbox=[100, 50, 80, 16, -35], bbox_mode=4),
    "coco flat corners": make_coco_files(bbox=[60, 20, 80, 60], obb=CORNERS.ravel().tolist()),
    "coco corners as bbox": make_coco_files(bbox=CORNERS.ravel().tolist()),
    "coco angle and polygon": make_coco_files(bbox=[60, 42, 80, 16, RADIANS], segmentation=[CORNERS.ravel().tolist()]),
    "cvat ellipse": make_cvat_files('<ellipse label="ship" cx="100" cy="50" rx="40" ry="8" rotation="35"/>'),
    "label studio ellipse": {
        "a.json": [{"data": {"image": "a.png"}, "annotations": [{"result": [LABEL_STUDIO_ELLIPSE]}]}]
    },
    "labelme rectangle": make_labelme_files(points=CORNERS.tolist()),
    "dota headers": {"a.txt": f"acquisition dates:2017-08-13\nimagesource:GF\n# gsd 0 1\n{DOTA_ROW}\n"},
    "dota title": {"a.txt": f"Ships of scene 7\n{DOTA_ROW}\n"},
    "dota carriage returns": {"a.txt": f"imagesource:GF\rgsd:0.1\r{DOTA_ROW}\r"},
}


@pytest.mark.parametrize("name", ROTATED_DATASETS)
def test_rotated_box_is_read(tmp_path, name):
    dataset = read_with_image(tmp_path, ROTATED_DATASETS[name])
    (corners,) = dataset.images[0].objects.fields["corners"]
    assert Polygon(corners).symmetric_difference(Polygon(CORNERS)).area < 0.1
    assert dataset.problems == []


@pytest.mark.parametrize("name", ["yolo degrees", "csv fractions", "csv numbered corners", "coco detectron2"])
def test_box_bounds_rotated_box(tmp_path, name):
    boxes = read_with_image(tmp_path, ROTATED_DATASETS[name]).images[0].objects.boxes
    np.testing.assert_allclose(boxes, [Polygon(CORNERS).bounds], atol=0.01)


@pytest.mark.parametrize(
    ("key", "files"),
    [
        ("angle", make_csv_files(**BOUNDS, angle=35)),
        ("keypoints", make_csv_files(**BOUNDS, keypoints="70 40")),
        ("angle", make_voc_files(bndbox=BNDBOX, angle=35)),
        ("theta", make_voc_files(bndbox=BNDBOX + "<theta>35</theta>")),
        ("keypoints", make_voc_files(bndbox=BNDBOX, keypoints="<nose>70,40</nose>")),
        ("landmarks", make_voc_files(bndbox=BNDBOX, landmarks=format_elements(**NUMBERED_CORNERS))),
        ("rotation", make_coco_files(bbox=[60, 42, 80, 16], rotation=35)),
        ("rbox", make_coco_files(bbox=[60, 42, 80, 16], rbox=[100, 50, 80, 16, 35])),
        ("angle", make_coco_files(bbox=[60, 42, 80, 16], attributes={"angle": 35})),
        ("rotation", make_cvat_files('<polygon label="ship" points="1,1;30,1;30,30" rotation="35"/>')),
        ("direction", make_labelme_files(points=[[60, 42], [140, 58]], direction=0.6)),
        ("kpt_names", {"a.txt": f"{YOLO_BOX} 0.5 0.5", "data.yaml": "kpt_shape: [1, 2]\nkpt_names: [nose, tail]"}),
    ],
)
def test_unread_geometry_is_reported(tmp_path, key, files):
    dataset = read_with_image(tmp_path, files)
    (problem,) = dataset.problems
    assert f"`{key}`" in problem
    assert len(dataset.images[0].objects) == 1


@pytest.mark.parametrize(
    "files",
    [
        make_csv_files(**BOUNDS, angle=0, rectangle=7),
        make_voc_files(bndbox=BNDBOX, orientation="left"),
        make_csv_files(**CENTRE_BOX, angle=0),
    ],
)
def test_zero_and_non_geometry_values_are_not_reported(tmp_path, files):
    dataset = read_with_image(tmp_path, files)
    assert (dataset.problems, dataset.task.fields) == ([], {})


def test_coco_box_with_unknown_angle_convention_is_rejected(tmp_path):
    with pytest.raises(MuntinError, match=r"annotations\[0\]: bbox has 5 numbers.*`corners`"):
        read_with_image(tmp_path, make_coco_files(bbox=[60, 42, 80, 16, 0.6]))


@pytest.mark.parametrize(
    ("fifth_values", "is_angle"),
    [((60.5, 121.25), True), ((0.3, -0.4), True), ((45, 45), True), ((0.3, 0.9), False), ((17, -1), False)],
)
def test_yolo_fifth_value_is_decided_by_all_rows(tmp_path, fifth_values, is_angle):
    dataset = read_with_image(tmp_path, {"a.txt": "".join(f"{YOLO_BOX} {value}\n" for value in fifth_values)})
    assert ("corners" in dataset.task.fields) == is_angle
    assert any("angle" in note for note in dataset.notes)


@pytest.mark.parametrize("corners", [join_numbers(CORNERS), "60 40 140 40 140 60 60 60"])
@pytest.mark.parametrize(
    ("directory", "suffix", "class_name"),
    [("labels", " 0", "2-wheeler"), ("labels", " 0", "50"), ("labelTxt", "", "50")],
)
def test_dota_class_may_start_with_digit(tmp_path, corners, directory, suffix, class_name):
    dataset = read_with_image(tmp_path, {f"{directory}/a.txt": f"{corners} {class_name}{suffix}\n"})
    assert (dataset.task.classes, dataset.problems) == ((class_name,), [])


def test_yolo_rows_are_not_recognised_as_dota(tmp_path):
    dataset = read_with_image(tmp_path, {"a.txt": f"7 {join_numbers(CORNERS / SIZE)} 2\n"})
    assert not any("dota" in note.removeprefix(str(tmp_path)) for note in dataset.notes)


def test_five_csv_points_beside_box_are_not_corners(tmp_path):
    dataset = read_with_image(tmp_path, make_csv_files(**BOUNDS, **NUMBERED_CORNERS, x5=100, y5=50))
    assert dataset.task.fields == {}
    assert any("`x5`" in problem for problem in dataset.problems)


@pytest.mark.parametrize(
    ("second_corners", "expected_count"), [(compute_corners(-30), 0), (compute_corners(30)[::-1], 1)]
)
def test_duplicate_check_compares_rotated_boxes(tmp_path, second_corners, expected_count):
    rows = "".join(f"0 {join_numbers(corners / SIZE)}\n" for corners in (compute_corners(30), second_corners))
    problems = read_with_image(tmp_path, {"a.txt": rows}).problems
    assert ["twice" in problem for problem in problems] == [True] * expected_count


@given(st.floats(-360, 360), st.sampled_from(["coco", "voc", "rolabelimg"]))
def test_box_bounds_rotated_box_at_any_angle(tmp_path_factory, degrees, dialect):
    cvat_source = "<source><annotation>Unknown</annotation><image>Unknown</image></source>"
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    cvat_voc = make_voc_xml([("cat", [39, 19, 60, 30])], extra_xml=attribute).replace("<size>", f"{cvat_source}<size>")
    annotation = {"bbox": [40, 20, 20, 10], "segmentation": [], "attributes": {"rotation": degrees}}
    files_by_dialect = {
        "coco": {"a.json": make_coco_with_annotations(annotation)},
        "voc": {"a.xml": cvat_voc},
        "rolabelimg": make_voc_files(robndbox=format_elements(cx=50, cy=25, w=20, h=10, angle=math.radians(degrees))),
    }
    files = files_by_dialect[dialect] | {"a.jpg": GENERATED_IMAGE}
    dataset = write_and_read_labels(tmp_path_factory.mktemp("rotated"), files)
    expected = affinity.rotate(box(40, 20, 60, 30), degrees).bounds
    np.testing.assert_allclose(dataset.images[0].objects.boxes, [expected], atol=1e-3)
