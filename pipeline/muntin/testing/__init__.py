"""Conformance checks for each kind of stage, for a plugin's own tests.

@pytest.mark.parametrize("law", laws(MyHead, {"depth": 1}))
def test_stage_conforms(law):
    law()
"""

from muntin.testing.case import LawError
from muntin.testing.conformance import check_pipeline, laws

__all__ = ["LawError", "check_pipeline", "laws"]
