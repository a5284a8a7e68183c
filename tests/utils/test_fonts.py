"""Captions in scripts that Pillow's default font lacks."""

from importlib import reload

import numpy as np
import pytest
from PIL import ImageFont

from muntin import Detections
from muntin.utils import fonts


@pytest.fixture(params=[True, False], ids=["system_fonts", "default_font_only"])
def has_system_fonts(request, monkeypatch):
    """Hide the system's fonts in one case. Reloading the module empties its caches."""
    load_truetype = ImageFont.truetype

    def load_embedded_font(font, *arguments, **options):
        if isinstance(font, str):
            raise OSError(font)
        return load_truetype(font, *arguments, **options)

    if not request.param:
        monkeypatch.setattr(ImageFont, "truetype", load_embedded_font)
    reload(fonts)
    yield request.param
    reload(fonts)


def draw_caption(class_name):
    return np.asarray(Detections(np.float32([[9, 40, 90, 90]]), np.float32([1]), np.int64([0]), (class_name,)).draw())


@pytest.mark.parametrize(("name", "similar_name"), [("Größe", "Grüße"), ("кошка", "мышка"), ("猫", "犬")])
def test_class_name_is_rendered_or_replaced_by_logged_number(name, similar_name, has_system_fonts, capsys):
    drawing = draw_caption(name)
    draw_caption(name)
    legend_count = capsys.readouterr().err.count(f"[0] stands for '{name}'")
    if legend_count:
        assert legend_count == 1
        assert np.array_equal(drawing, draw_caption("[0]"))
    else:  # Fallback glyphs would look the same for both names.
        assert has_system_fonts
        assert not np.array_equal(drawing, draw_caption(similar_name))
