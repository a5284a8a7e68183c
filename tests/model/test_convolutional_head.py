import pytest
import torch

from muntin.model.errors import ArchitectureMismatchError
from muntin_plugins.heads.classify_localize import ClassifyLocalize
from support.heads import GRID, LEVELS
from support.networks import assemble_network
from support.structures import make_task


def create_head(*class_names):
    head = ClassifyLocalize(LEVELS, GRID, make_task().model_copy(update={"classes": class_names}), depth=1)
    head.register_buffer("constant", torch.rand(2))
    head.register_buffer("by_class", torch.rand(len(class_names)))
    return head


def test_transfer_copies_hidden_layers_matching_buffers_and_outputs_by_name():
    earlier = create_head("cat", "dog")
    head = create_head("bird", "dog", "cat")
    initial_weight = head.last[0].weight.clone()
    initial_buffer = head.by_class.clone()
    head.transfer_weights(earlier)
    torch.testing.assert_close(head.hidden.state_dict(), earlier.hidden.state_dict())
    assert head.constant.equal(earlier.constant)
    assert head.by_class.equal(initial_buffer)
    assert head.last[0].weight[[0, 1, 2, 3, 4, 7, 6]].equal(earlier.last[0].weight)
    assert head.last[0].weight[5].equal(initial_weight[5])


def test_transfer_refuses_another_depth():
    earlier = assemble_network("tiny", make_task())
    network = assemble_network("tiny", make_task(), {"model.heads.0.depth": 1})
    with pytest.raises(ArchitectureMismatchError):
        network.transfer_weights(earlier, batches=tuple)
