import numpy as np
from PIL import Image

import muntin
from support.blobs import draw_blob_image


def test_images_are_copied_in_formats_that_ultralytics_decodes(tmp_path):
    source = tmp_path / "in"
    source.mkdir()
    formats_by_name = {"a.jfif": "JPEG", "b.gif": "GIF", "c.ppm": "PPM", "gif.jpg": "GIF", "e.bmp": "BMP"}
    for name, image_format in formats_by_name.items():
        draw_blob_image([(0, 30, 40, 15)]).save(source / name, image_format)
    Image.fromarray(np.full((96, 128), 1020, np.uint16)).save(source / "16bit.pgm")
    names = [*formats_by_name, "16bit.pgm"]
    (source / "labels.csv").write_text("file,x1,y1,x2,y2\n" + "".join(f"{name},1,1,50,9\n" for name in names))

    muntin.convert(source, to="yolo", out=tmp_path / "out")

    for name, copy_name in zip(names, ["a.jpg", "b.png", "c.png", "gif.png", "e.bmp", "16bit.png"], strict=True):
        copy_file = tmp_path / "out/images/train" / copy_name
        with Image.open(source / name) as original, Image.open(copy_file) as copy:
            assert copy.format == Image.registered_extensions()[copy_file.suffix]
            np.testing.assert_array_equal(copy, original.convert("RGB") if original.mode == "P" else original)
