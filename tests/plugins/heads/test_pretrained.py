"""Heads that start from the file of a pretrained detector."""

from unittest.mock import Mock

import pytest
import safetensors
import torch
from safetensors.torch import save_file

from muntin.data import Task
from muntin.model import Level
from muntin_plugins import pretrained
from muntin_plugins.anchors.grid import Grid
from muntin_plugins.coco_classes import COCO_CLASSES
from muntin_plugins.heads.classify_localize import ClassifyLocalize

LEVELS = [Level(8, stride, stride / 2) for stride in pretrained.STRIDES]


def create_head(levels, class_names):
    anchors = Grid(levels, span=pretrained.ANCHOR_SPAN)
    return ClassifyLocalize(levels, anchors, Task(classes=tuple(class_names)), box="distributions", depth=1)


def get_column_weights(head, name):
    return head.last[0].weight[head.columns.index(name)].detach().clone()


@pytest.fixture
def source_head():
    return create_head(LEVELS, COCO_CLASSES)


@pytest.fixture
def pretrained_levels(source_head, tmp_path):
    """The levels of the neck of a detector file that holds `source_head`."""
    tensors = {key: tensor.clone() for key, tensor in source_head.state_dict(prefix=pretrained.HEAD_PREFIX).items()}
    tensors[pretrained.COCO_OBJECTNESS_OFFSET] = torch.ones(9)
    save_file(tensors, tmp_path / "detector.safetensors")
    detector = pretrained.open_detector(tmp_path / "detector.safetensors")
    return pretrained.mark_pretrained(LEVELS, detector, is_neck=True)


def test_head_reads_the_file_once(source_head, pretrained_levels, monkeypatch):
    safe_open = Mock(wraps=safetensors.safe_open)
    monkeypatch.setattr(pretrained, "safe_open", safe_open)
    head = create_head(pretrained_levels, ["car"])
    head.load_pretrained()
    assert get_column_weights(head, "p_c").equal(get_column_weights(source_head, "p_c"))
    head.initialise([])
    assert get_column_weights(head, "p_c").equal(get_column_weights(source_head, "p_c") + 1)
    assert get_column_weights(head, "class car").equal(get_column_weights(source_head, "class car"))
    assert safe_open.call_count == 1


@pytest.mark.parametrize("is_earlier_pretrained", [True, False])
def test_fine_tuning_starts_only_added_classes_from_coco(source_head, pretrained_levels, is_earlier_pretrained):
    earlier = create_head(pretrained_levels if is_earlier_pretrained else LEVELS, ["person"])
    head = create_head(pretrained_levels, ["car", "person"])
    initial_weights = get_column_weights(head, "class car")
    head.transfer_weights(earlier)
    head.initialise_added_classes(earlier, [])
    expected = get_column_weights(source_head, "class car") if is_earlier_pretrained else initial_weights
    assert get_column_weights(head, "class car").equal(expected)
    for name in ("p_c", "class person"):
        assert get_column_weights(head, name).equal(get_column_weights(earlier, name))
