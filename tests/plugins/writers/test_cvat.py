import json
from xml.etree import ElementTree

import muntin


def test_output_has_what_cvat_importer_requires(point_labels, tmp_path):
    """CVAT matches images by their names in the task, and reads `outside` and `occluded` of every point."""
    image = ElementTree.parse(muntin.convert(point_labels, to="cvat", out=tmp_path / "out/a.xml")).find("image")
    assert (image.get("name"), image.get("id")) == ("a.jpg", "0")
    box, skeleton = image
    assert box.get("group_id") == skeleton.get("group_id") == "1"
    assert [(point.get("outside"), point.get("occluded")) for point in skeleton] == [("0", "0"), ("1", "0"), ("0", "0")]
    specs = {spec["name"]: spec for spec in json.loads((tmp_path / "out/a.cvat_labels.json").read_text())}
    assert (specs[box.get("label")]["type"], specs[skeleton.get("label")]["type"]) == ("rectangle", "skeleton")
    assert [spec["name"] for spec in specs["skeleton"]["sublabels"]] == [point.get("label") for point in skeleton]
