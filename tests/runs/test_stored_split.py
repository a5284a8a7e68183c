"""A stored split follows its images to new paths."""

import shutil

from muntin.data.reading.readers import read_labels
from muntin.runs.stored_split import StoredSplit
from support.label_sets import REGISTRY, make_noise_image
from support.yolo_sets import create_dataset, split_round


def test_relocate_follows_moved_directory(tmp_path):
    data = create_dataset(tmp_path / "old", {f"{seed}.png": make_noise_image(seed // 2) for seed in range(10)})
    training, validation, _ = split_round(data)
    split = StoredSplit.from_datasets(data, training, validation)
    moved_data = read_labels(shutil.move(tmp_path / "old", tmp_path / "new"), REGISTRY)
    relocated_split = split.relocate(moved_data)
    assert split.describe_changes(moved_data)
    assert not relocated_split.describe_changes(moved_data)
    assert relocated_split.val == [path.replace("/old/", "/new/") for path in split.val]
