from support.label_sets import BOX_DATASETS, EXPECTED_BOXES, get_named_boxes, read_single_image_labels


def test_file_that_names_itself_finds_image_with_same_stem(tmp_path):
    document = BOX_DATASETS["labelme"]["labels/a.json"] | {"imagePath": "a.json"}
    assert get_named_boxes(read_single_image_labels(tmp_path, "a.json", document)) == EXPECTED_BOXES
