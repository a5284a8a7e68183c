"""The example plugin in plugins/tubes, installed and trained on its public data set."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import muntin
from support.paths import REPOSITORY_ROOT, SHARED_DIRECTORY, requires_shared_data
from support.plugin_files import install_packages


def measure_flip_errors(model, image):
    """Return the relative difference of each tube's direction in `image` from its direction in the mirror image."""
    detections = model(image)
    mirrored = model(ImageOps.mirror(image))
    unmirrored_boxes = mirrored.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [image.width, 0] * 2
    errors = []
    for row, mirrored_row in np.argwhere(abs(detections.boxes[:, None] - unmirrored_boxes).max(-1) < 50):
        expected = detections.fields["direction"][row] * [-1, 1]
        errors.append(np.linalg.norm(expected - mirrored.fields["direction"][mirrored_row]) / np.linalg.norm(expected))
    return errors


@pytest.mark.slow
@requires_shared_data
def test_directions_follow_flip_and_predict_without_plugin(tmp_path, monkeypatch):
    data = SHARED_DIRECTORY / "data/glue-tubes"
    image_paths = sorted(next(data.glob("*/test/images")).iterdir())
    install_packages(tmp_path / "site", REPOSITORY_ROOT / "plugins/tubes")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "site")
        run = muntin.train(data, pipeline="tubes", steps=500, out=tmp_path / "run")
        metrics = muntin.eval(run.model, data)
        assert muntin.verify(run.directory, run.model, image_paths[0]).detections > 0
    assert metrics["AP50"] > 0.9
    assert metrics["fields"]["direction"]["error_degrees"] < 15

    assert "direction" not in [stage["name"] for stage in muntin.plugins()]
    model = muntin.load(run.model)
    errors = np.concatenate([measure_flip_errors(model, Image.open(path)) for path in image_paths])
    assert len(errors) >= 20
    assert np.quantile(errors, 0.9) < 0.3
