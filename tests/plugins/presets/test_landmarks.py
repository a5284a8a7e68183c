"""The default landmark model, from labels without boxes to the exported file, on difficult scenes."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import muntin
from support.files import write_json

pytestmark = pytest.mark.slow

BODY_POINTS = np.array([[26, 0], [12, -10], [12, 10], [-26, 0]])  # The nose, two identical ears and the tail.
OVERSAMPLING = 4


def draw_scene(rng, image_size, animal_count):
    """Draw animals side by side at a random angle. Return the image, and their [animals, 4, 2] points."""
    angle = rng.uniform(0, 2 * np.pi)
    centre = rng.uniform(60, np.subtract(image_size, 60))
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    offsets = [[rng.uniform(-15, 15), 21 * (index - (animal_count - 1) / 2)] for index in range(animal_count)]
    points = np.array([(BODY_POINTS * rng.choice([-1, 1]) + offset) @ rotation + centre for offset in offsets])
    background = Image.fromarray(rng.integers(150, 200, (12, 16, 3), np.uint8))
    image = background.resize((OVERSAMPLING * image_size[0], OVERSAMPLING * image_size[1]))
    draw = ImageDraw.Draw(image)
    for nose, left_ear, right_ear, tail in (OVERSAMPLING * points).tolist():
        draw.polygon([*nose, *left_ear, *tail, *right_ear], (90, 60, 40), "black", OVERSAMPLING)
        for point, colour in [(nose, "red"), (left_ear, "white"), (right_ear, "white")]:
            draw.circle(point, 3 * OVERSAMPLING, colour)
    return image.reduce(OVERSAMPLING), points


def write_scenes(directory, rng, image_size, animal_count):
    """Write 50 scenes and a COCO file of their points into `directory`, and return the path of that file."""
    images, annotations = [], []
    for index in range(50):
        image, points = draw_scene(rng, image_size, animal_count)
        image.save(directory / f"{index}.jpg", quality=95)
        images.append({"id": index, "file_name": f"{index}.jpg"})
        for keypoints in np.insert(points, 2, 2, axis=-1):
            annotations.append({"image_id": index, "category_id": 0, "keypoints": keypoints.ravel().tolist()})
    categories = [{"id": 0, "name": "animal", "keypoints": ["nose", "left", "right", "tail"]}]
    return write_json(directory / "labels.json", images=images, annotations=annotations, categories=categories)


@pytest.mark.parametrize(("image_size", "animal_count"), [((1280, 720), 1), ((320, 256), 3)], ids=["small", "touching"])
def test_points_are_detected_within_a_pixel_on_their_own_animal(tmp_path, image_size, animal_count):
    rng = np.random.default_rng(0)
    labels_path = write_scenes(tmp_path, rng, image_size, animal_count)
    model = muntin.load(muntin.train(labels_path, out=tmp_path / "run", steps=600).model)

    errors, detection_counts = [], []
    for _ in range(30):
        image, expected_points = draw_scene(rng, image_size, animal_count)
        actual_points = model(image).landmarks[..., :2]
        detection_counts.append(len(actual_points))
        for animal_points in expected_points:
            distances = np.linalg.norm(actual_points - animal_points, axis=-1)  # [detections, points]
            errors.append(distances[distances.sum(1).argmin()])
    assert np.mean(np.equal(detection_counts, animal_count)) >= 0.9
    assert np.median(errors) < 1
    assert np.mean(np.greater(errors, 5)) < 0.03
