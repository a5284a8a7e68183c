"""An invalid record excludes no more than its own image, and is reported with its cause."""

import pytest

import muntin
from muntin.data.reading.readers import read_labels
from support.label_sets import (
    BOX_DATASETS,
    CAT_BOXES,
    CVAT_CAT_ATTRIBUTES,
    EXPECTED_BOXES,
    GENERATED_IMAGE,
    REGISTRY,
    assert_contains,
    get_boxes_by_file_name,
    make_coco_document,
    make_coco_with_annotations,
    make_cvat_xml,
    make_label_studio_region,
    make_label_studio_tasks,
    make_labelme_document,
    make_voc_xml,
    write_and_read_labels,
    write_files,
)

IMAGES = {"a.jpg": GENERATED_IMAGE, "b.jpg": GENERATED_IMAGE}
INVALID_VOC_END = "<object><name>cat</name><bndbox><xmin>?</xmin></bndbox></object></annotation>"


# Each of these functions returns label files in which a.jpg has a cat and the given record, and b.jpg only the record.
def make_coco_files(annotation):
    images = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}]
    images = [image | {"width": 100, "height": 50} for image in images]
    annotations = [{"bbox": [10, 10, 20, 30]}, annotation, annotation | {"image_id": 2}]
    return {"a.json": make_coco_with_annotations(*annotations, images=images)}


def make_cvat_files(element):
    cat = f'<box label="cat" {CVAT_CAT_ATTRIBUTES}/>'
    return {"a.xml": make_cvat_xml(f'{cat}{element}</image><image name="b.jpg">{element}')}


def make_label_studio_files(result):
    cat = make_label_studio_region("rectangle", "cat", x=10, y=20, width=20, height=60)
    second_task = {"data": {"image": "b.jpg"}, "annotations": [{"result": [result]}]}
    return {"a.json": [*make_label_studio_tasks({"result": [cat, result]}), second_task]}


def make_labelme_files(shape):
    cat = ("cat", "rectangle", [[10, 10], [30, 40]])
    return {"a.json": make_labelme_document(cat, shape), "b.json": make_labelme_document(shape)}


# Each key is a part of the problem that must be reported.
FILES_BY_CAUSE = {
    "annotations[1]: bbox": make_coco_files({"bbox": [1, 2, None, 4]}),
    "too large": make_coco_files({"bbox": [1, 2, 3, 4], "attributes": {"rotation": 10**400}}),
    "category_id 5": make_coco_files({"bbox": [1, 2, 3, 4], "category_id": 5}),
    "no box": make_coco_files({"segmentation": {"counts": "abc"}}),
    "inverted": make_coco_files({"bbox": [60, 40, -20, -20]}),
    "xtl": make_cvat_files('<box label="cat" xtl="NaN"/>'),
    "'cuboid'": make_cvat_files('<cuboid label="cat"/>'),
    "'brushlabels'": make_label_studio_files(make_label_studio_region("brush", "cat", rle=[0, 0])),
    "value.x": make_label_studio_files(make_label_studio_region("rectangle", "cat", x=None)),
    "shapes[1]: points": make_labelme_files(("cat", "polygon", [])),
    "'linestrip'": make_labelme_files(("cat", "linestrip", [[1, 1], [9, 9]])),
    "object 2: xmin is '?'": {
        "a.xml": make_voc_xml(CAT_BOXES).replace("</annotation>", INVALID_VOC_END),
        "b.xml": make_voc_xml([]).replace("</annotation>", INVALID_VOC_END),
    },
    "a.txt:2: has 2 numbers": {"classes.txt": "cat", "a.txt": "0 0.2 0.5 0.2 0.6\n0 1", "b.txt": "0 1"},
    "a.csv:3: x1 is '#REF!'": {
        "a.csv": "file,class,x1,y1,x2,y2\na.jpg,cat,10,10,30,40\na.jpg,cat,#REF!,1,9,9\nb.jpg,cat,#REF!,1,9,9"
    },
}


@pytest.mark.parametrize("cause", FILES_BY_CAUSE)
def test_unreadable_object_excludes_its_image(tmp_path, cause):
    source = write_files(tmp_path / "set", FILES_BY_CAUSE[cause] | IMAGES)
    dataset = read_labels(source, REGISTRY)
    assert dataset.images == []
    assert {image.path.name for image in dataset.unusable_images} == IMAGES.keys()
    assert cause in dataset.problems[1 if cause == "inverted" else 0]
    assert "b.jpg: " in dataset.problems[-1]
    with pytest.raises(muntin.MuntinError):
        muntin.convert(source, to="coco", out=tmp_path / "out.json")


def test_object_outside_image_excludes_only_image_without_other_objects(tmp_path):
    source = write_files(tmp_path / "set", make_coco_files({"bbox": [200, 10, 20, 20]}) | IMAGES)
    dataset = read_labels(source, REGISTRY)
    assert get_boxes_by_file_name(dataset) == {"a.jpg": CAT_BOXES}
    assert [image.path.name for image in dataset.unusable_images] == ["b.jpg"]
    assert "no area" in dataset.problems[0]
    assert "b.jpg: " in dataset.problems[-1]
    assert "b.jpg" not in muntin.convert(source, to="coco", out=tmp_path / "out.json").read_text()


def test_unsupported_shape_of_unused_class_keeps_image_with_objects(tmp_path):
    files = make_labelme_files(("lane", "linestrip", [[1, 1], [9, 9]]))
    assert get_boxes_by_file_name(write_and_read_labels(tmp_path, files | IMAGES)) == {"a.jpg": CAT_BOXES}


@pytest.mark.parametrize(
    "files",
    [
        make_cvat_files('<tag label="blurred"/>'),
        make_label_studio_files({"type": "choices", "value": {"choices": ["blurred"]}}),
    ],
)
def test_image_level_tag_keeps_background_image(tmp_path, files):
    dataset = write_and_read_labels(tmp_path, files | IMAGES)
    assert get_boxes_by_file_name(dataset) == {"a.jpg": CAT_BOXES, "b.jpg": []}


@pytest.mark.parametrize(
    ("extra_images", "expected_values"),
    [
        ([{"id": 2}], ["images[1]: file_name"]),
        ([{"id": 2, "file_name": "x/b.jpg"}, {"id": 2, "file_name": "y/b.jpg"}], ["x/b.jpg", "y/b.jpg", "id 2"]),
        ([{"id": 2, "file_name": "b.jpg"}], ["'b.jpg'", "x/b.jpg", "y/b.jpg"]),
    ],
)
def test_invalid_coco_image_record_excludes_only_that_image(tmp_path, extra_images, expected_values):
    document = make_coco_document()
    document["images"] += extra_images
    image_files = dict.fromkeys(["a.jpg", "x/b.jpg", "y/b.jpg"], GENERATED_IMAGE)
    dataset = write_and_read_labels(tmp_path, {"a.json": document} | image_files)
    assert get_boxes_by_file_name(dataset) == {"a.jpg": EXPECTED_BOXES}
    assert_contains(dataset.problems[0], *expected_values)


@pytest.mark.parametrize(
    ("files", "expected_location"),
    [
        (
            BOX_DATASETS["label studio"] | {"project-3.json": [*BOX_DATASETS["label studio"]["project-3.json"], {}]},
            "[1]: data",
        ),
        (
            BOX_DATASETS["labelme"] | {"labels/b.json": '{\n"version": "5.', "labels/b.jpg": GENERATED_IMAGE},
            "b.json:2: ",
        ),
        ({"a.xml": make_voc_xml(), "a - Copy.xml": make_voc_xml(), "a.jpg": GENERATED_IMAGE}, "a - Copy.jpg"),
    ],
    ids=["invalid task", "truncated file", "stale copy"],
)
def test_invalid_task_or_file_excludes_only_itself(tmp_path, files, expected_location):
    dataset = write_and_read_labels(tmp_path, files)
    (problem,) = dataset.problems
    assert get_boxes_by_file_name(dataset) == {"a.jpg": EXPECTED_BOXES}
    assert expected_location in problem
