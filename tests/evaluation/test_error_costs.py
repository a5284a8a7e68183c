"""The costs of errors in AP50, against hotcoco's TIDE."""

import hotcoco
import pytest

from muntin.evaluation.error_costs import compute_error_costs
from support.coco_reference import convert_to_coco, make_random_results


@pytest.mark.parametrize("seed", range(3))
def test_error_costs_equal_hotcoco(seed):
    """The data has no crowds and no tied scores, whose treatment TIDE leaves open."""
    results = make_random_results(seed, image_count=10, max_objects=20, crowd_fraction=0, score_decimals=7)
    document, records = convert_to_coco(results)
    ground_truth = hotcoco.COCO(document)
    evaluator = hotcoco.COCOeval(ground_truth, ground_truth.load_res(records), "bbox")
    evaluator.evaluate()
    gains = evaluator.tide_errors()["delta_ap"]
    expected = {
        "missed": gains["Miss"],
        "background": gains["Bkg"] + gains["Both"],
        "wrong_class": gains["Cls"],
        "badly_placed": gains["Loc"],
        "duplicate": gains["Dupe"],
    }
    assert compute_error_costs(results.matching) == pytest.approx(expected, abs=1e-9)
