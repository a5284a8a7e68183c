import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from muntin_plugins.heads.box_coders import BOX_CODERS

ANCHOR = torch.tensor([30.0, 40, 70, 60])

pytestmark = pytest.mark.parametrize("coder", BOX_CODERS.values(), ids=BOX_CODERS)


@given(distances=st.lists(st.floats(1, 300), min_size=4, max_size=4))
def test_decode_inverts_encode(coder, distances):
    box = 50 + torch.tensor(distances) * torch.tensor([-1, -1, 1, 1])
    np.testing.assert_allclose(coder.decode(coder.encode(box, ANCHOR), ANCHOR), box, atol=1e-3)


def test_identity_deltas_decode_to_the_anchor(coder):
    deltas = torch.tensor(list(coder.identity_deltas.values()))
    np.testing.assert_allclose(coder.decode(deltas, ANCHOR), ANCHOR, atol=1e-4)
