from muntin.data.reading.readers import read_labels
from support.label_sets import (
    EXPECTED_POINTS,
    GENERATED_IMAGE,
    POINT_DATASETS,
    REGISTRY,
    assert_contains,
    get_visible_points,
    write_and_read_labels,
    write_files,
)


def test_individuals_become_objects_and_unowned_points_are_reported(tmp_path):
    table = (
        "scorer,me,me,me,me,me,me\n"
        "individuals,ann,ann,bob,bob,single,single\n"
        "bodyparts,nose,nose,nose,nose,corner,corner\n"
        "coords,x,y,x,y,x,y\n"
        "a.jpg,10,10,50,20,1,1\n"
        "b.jpg,,,,,,\n"
    )
    files = {"CollectedData.csv": table, "a.jpg": GENERATED_IMAGE, "b.jpg": GENERATED_IMAGE}
    dataset = write_and_read_labels(tmp_path, files)
    assert len(dataset.images) == 1
    assert get_visible_points(dataset) == [{"nose": [10.5, 10.5]}, {"nose": [50.5, 20.5]}]
    assert_contains(dataset.problems[0], "CollectedData.csv:5: ", "'corner'")
    assert_contains(dataset.problems[1], "CollectedData.csv:6: ", "no labelled point")


def test_invalid_cell_excludes_only_its_point(tmp_path):
    files = POINT_DATASETS["lightning pose on windows"]
    table = files["CollectedData.csv"].replace("29.5", "#REF!")
    dataset = write_and_read_labels(tmp_path, files | {"CollectedData.csv": table})
    assert get_visible_points(dataset) == [{"nose": [10, 10]}]
    assert_contains(dataset.problems[0], "CollectedData.csv:4: ", "tail", "'#REF!'")


def test_project_is_read_from_its_config(tmp_path):
    files = {"config.yaml": "Task: reach\nbodyparts:\n- nose\n", "labeled-data/day2/CollectedData_me.h5": "?"}
    dataset = read_labels(write_files(tmp_path, POINT_DATASETS["deeplabcut"] | files) / "config.yaml", REGISTRY)
    assert get_visible_points(dataset) == EXPECTED_POINTS
    assert_contains(dataset.problems[0], "day2/CollectedData_me.h5: ", "HDF5")
