import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.label_sets import (
    CAT_BOXES,
    CVAT_CAT_ATTRIBUTES,
    EXPECTED_POINTS,
    GENERATED_IMAGE,
    assert_contains,
    get_boxes_by_file_name,
    get_named_boxes,
    get_visible_points,
    make_cvat_xml,
    make_noise_image,
    read_single_image_labels,
    write_and_read_labels,
)


@given(st.sets(st.integers(0, 47), min_size=1))
def test_mask_becomes_bounding_box_of_its_pixels(tmp_path_factory, pixel_indices):
    flat_mask = np.isin(np.arange(48), list(pixel_indices))
    (run_starts,) = np.diff(flat_mask, prepend=False).nonzero()
    rle = ", ".join(map(str, np.diff([0, *run_starts, 48])))
    document = make_cvat_xml(f'<mask label="cat" left="10" top="20" width="8" height="6" rle="{rle}"/>')
    ys, xs = flat_mask.reshape(6, 8).nonzero()
    expected_box = [10 + xs.min(), 20 + ys.min(), 11 + xs.max(), 21 + ys.max()]
    dataset = read_single_image_labels(tmp_path_factory.mktemp("mask"), "a.xml", document)
    assert get_named_boxes(dataset) == [("cat", expected_box)]


def test_unsupported_shapes_are_counted(tmp_path):
    shapes = '<polyline label="road" points="1,1;5,5"/>' * 2 + '<polygon label="cat" points="1,1;5,5;2,9"/>'
    dataset = read_single_image_labels(tmp_path, "a.xml", make_cvat_xml(shapes))
    assert_contains(dataset.problems[0], "'polyline'", "2 in all")


def test_track_ends_at_outside_frame(tmp_path):
    boxes = "".join(f'<box frame="{frame}" outside="{frame}" xtl="1" ytl="2" xbr="9" ybr="8"/>' for frame in (0, 1))
    meta = "<meta><task><start_frame>0</start_frame><stop_frame>9</stop_frame></task></meta>"
    files = {"annotations.xml": f'<annotations>{meta}<track label="car">{boxes}</track></annotations>'}
    files |= {f"images/frame_{frame:06}.PNG": GENERATED_IMAGE for frame in range(3)}
    dataset = write_and_read_labels(tmp_path, files)
    assert [len(image.objects) for image in dataset.images] == [1, 0, 0]
    assert dataset.problems == []


def test_project_numbers_frames_across_tasks_with_their_sizes(tmp_path):
    tasks = "".join(
        f"<task><subset/><start_frame>0</start_frame><stop_frame>1</stop_frame>"
        f"<original_size><width>{width}</width><height>50</height></original_size></task>"
        for width in (100, 200)
    )
    tracks = "".join(
        f'<track label="cat" subset="default"><box frame="{frame}" {CVAT_CAT_ATTRIBUTES}/></track>' for frame in (0, 3)
    )
    meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
    files = {"annotations.xml": f"<annotations>{meta}{tracks}</annotations>"}
    for frame, width in enumerate([100, 100, 200, 200]):
        files[f"images/default/frame_{frame:06}.PNG"] = make_noise_image(frame, (width, 50))
    dataset = write_and_read_labels(tmp_path, files)
    assert list(get_boxes_by_file_name(dataset).values()) == [CAT_BOXES, [], [], CAT_BOXES]
    assert dataset.problems == []


def test_nested_point_tracks_form_skeleton_until_all_are_outside(tmp_path):
    point_tracks = "".join(
        f'<track label="{name}"><points frame="0" points="{position}"/><points frame="1" outside="1"/></track>'
        for name, position in [("nose", "10,10"), ("tail", "30,40")]
    )
    files = {"a.xml": f'<annotations><track label="cat">{point_tracks}</track></annotations>'}
    files |= {f"frame_{frame:06}.png": GENERATED_IMAGE for frame in (0, 1)}
    dataset = write_and_read_labels(tmp_path, files)
    assert list(get_boxes_by_file_name(dataset).values()) == [CAT_BOXES, []]
    assert get_visible_points(dataset) == EXPECTED_POINTS
    assert dataset.problems == []
