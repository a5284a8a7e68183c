"""One scan of a file gives its identity, by whichever route the file is decoded."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import muntin.io.images
from muntin.data.image_record import scan_and_read_image, scan_image
from muntin.data.reading.readers import read_labels
from muntin.runs.stored_split import StoredSplit
from support.label_sets import REGISTRY, make_noise_image
from support.yolo_sets import split_round, write_yolo_set


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def test_jpeg_identity_ignores_metadata_and_decoding_scale(tmp_path):
    image = make_noise_image(0, (645, 483))
    image.save(tmp_path / "plain.jpg")
    image.save(tmp_path / "tagged.jpg", exif=make_exif(6))
    plain = scan_image(tmp_path / "plain.jpg")
    tagged = scan_image(tmp_path / "tagged.jpg")
    full_size, raster = scan_and_read_image(tmp_path / "tagged.jpg")
    assert plain.identity.content_digest == tagged.identity.content_digest == full_size.identity.content_digest
    assert plain.identity.file_digest != tagged.identity.file_digest
    assert tagged.upright_size == raster.levels.shape[1::-1] == (483, 645)
    assert np.allclose(list(tagged.identity.thumbnail), list(full_size.identity.thumbnail), atol=3)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("variant", ["plain", "oriented", "transparent", "animated"])
def test_png_record_is_equal_with_and_without_raster(tmp_path, mode, variant):
    image = make_noise_image(0, (301, 150)).convert(mode)
    save_options = {
        "plain": {},
        "oriented": {"exif": make_exif(7)},
        "transparent": {"transparency": image.getpixel((0, 0))},
        "animated": {"save_all": True, "append_images": [image.rotate(180)]},
    }
    image.save(tmp_path / "a.png", compress_level=0, **save_options[variant])
    assert scan_image(tmp_path / "a.png") == scan_and_read_image(tmp_path / "a.png")[0]


def test_reading_and_splitting_open_each_image_once(tmp_path, monkeypatch):
    suffixes = ["png", "jpg"] * 5
    write_yolo_set(tmp_path, {f"{seed}.{suffix}": make_noise_image(seed) for seed, suffix in enumerate(suffixes)})
    opened_files = []
    open_with_pillow = muntin.io.images.open_with_pillow

    def record_and_open(file):
        opened_files.append(file)
        return open_with_pillow(file)

    monkeypatch.setattr("muntin.io.images.open_with_pillow", record_and_open)
    data = read_labels(tmp_path, REGISTRY)
    training, validation, _ = split_round(data)
    StoredSplit.from_datasets(data, training, validation)
    assert len(opened_files) == 10
