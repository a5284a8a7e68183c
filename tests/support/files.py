"""Writing label, image and video files."""

import json
from fractions import Fraction
from io import BytesIO

import av


def write_json(path, /, **content):
    """Write the keyword arguments to `path` as a JSON object, and return `path`."""
    path.write_text(json.dumps(content))
    return path


def encode_image(image, format="PNG", **options):
    """Return the bytes of the PIL `image` in `format`, saved with Pillow's `options`."""
    content = BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def write_video(path, images, times=None, rotation=0, mirror=False):
    """Write the PIL `images` to `path` losslessly, at 10 frames a second or at `times` in seconds. Return `path`.

    A player rotates the video anticlockwise by `rotation` degrees, and flips it horizontally if `mirror` is set.
    """
    options = {"movflags": "faststart"} if path.suffix == ".mov" else {}
    codec, pixel_format = ("png", "rgb24") if path.suffix in (".mov", ".avi") else ("ffv1", "bgr0")
    time_base = Fraction(1, 100 if times else 10)
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, 10)
        stream.codec_context.pix_fmt = pixel_format
        stream.codec_context.width, stream.codec_context.height = images[0].size
        stream.codec_context.time_base = time_base
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            frame.pts = round(times[index] / time_base) if times else index
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_coco_subset(labels_path, output_path, image_ids):
    """Write the images of the COCO file `labels_path` that have `image_ids` to `output_path`, and return that path.

    The images are named by their absolute paths.
    """
    content = json.loads(labels_path.read_text())
    images = [
        image | {"file_name": str(labels_path.with_name(image["file_name"]))}
        for image in content["images"]
        if image["id"] in image_ids
    ]
    annotations = [annotation for annotation in content["annotations"] if annotation["image_id"] in image_ids]
    return write_json(output_path, **content | {"images": images, "annotations": annotations})
