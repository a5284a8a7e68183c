"""A task's skeleton comes from the label files, or from the pipeline."""

from html import escape

import pytest

from support.blobs import BLOB_POINTS
from support.label_sets import GENERATED_IMAGE, write_and_read_labels


def make_coco_files(skeleton):
    category = {"id": 1, "name": "a", "keypoints": ["n", "e", "t"], "skeleton": skeleton}
    annotation = {"image_id": 1, "category_id": 1, "keypoints": [5, 5, 2, 9, 9, 2, 20, 9, 2]}
    images = [{"id": 1, "file_name": "a.png"}]
    return {"a.json": {"images": images, "categories": [category], "annotations": [annotation]}}


CVAT_SVG = '<line data-node-from="7" data-node-to="9"></line>' + "".join(
    f'<circle data-node-id="{node_id}" data-label-name="{name}"></circle>' for node_id, name in enumerate("net", 7)
)
LABEL_FILES = {
    "coco": make_coco_files([[1, 3]]),
    "zero-based coco": make_coco_files([[0, 2]]),
    "deeplabcut": {
        "config.yaml": "bodyparts: [n, e, t]\nskeleton:\n- [n, t]\n- [n, missing]\n",
        "CollectedData.csv": "scorer,a,a,a,a,a,a\nbodyparts,n,n,e,e,t,t\ncoords,x,y,x,y,x,y\na.png,5,5,9,9,20,9\n",
    },
    "cvat": {
        "a.xml": f"<annotations><meta><task><labels><label><name>a</name><svg>{escape(CVAT_SVG)}</svg></label></labels>"
        '</task></meta><image name="a.png"><skeleton label="a"><points label="n" points="5,5"/>'
        '<points label="e" points="9,9"/><points label="t" points="20,9"/></skeleton></image></annotations>'
    },
}


@pytest.mark.parametrize("format_name", LABEL_FILES)
def test_skeleton_is_read_from_the_labels(tmp_path, format_name):
    task = write_and_read_labels(tmp_path, LABEL_FILES[format_name] | {"a.png": GENERATED_IMAGE}).task
    assert (task.points, task.skeleton) == (("n", "e", "t"), ((0, 2),))


def test_pipeline_skeleton_is_stored_in_the_checkpoint(train):
    run = train(steps=1, set={"data.skeleton": [BLOB_POINTS[::-1]]})
    assert run.read_checkpoint().task.skeleton == ((1, 0),)
