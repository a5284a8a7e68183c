"""Random detections, and their scores by pycocotools, which shares no code with muntin."""

from contextlib import redirect_stdout
from io import StringIO

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from muntin import Detections
from support.evaluations import build_results
from support.structures import make_objects, make_task

CLASS_COUNT = 3


def make_random_results(seed, image_count=6, max_objects=6, point_count=0, crowd_fraction=0.15, score_decimals=2):
    """Return objects of all sizes, and twice as many displaced detections, of which some have the wrong class.

    The first image has `max_objects` objects. From 100 on they are all of one class, which then exceeds COCO's cap.
    """
    rng = np.random.default_rng(seed)
    task = make_task(CLASS_COUNT, point_count)
    objects_by_image = []
    detections_by_image = []
    for image_index in range(image_count):
        object_count = max_objects if image_index == 0 else rng.integers(max_objects)
        corners = rng.uniform(0, 300, (object_count, 2))
        sizes = rng.uniform(5, 150, (object_count, 1)) * rng.uniform(0.7, 1, (object_count, 2))
        boxes = np.hstack([corners, corners + sizes])
        labels = rng.integers(CLASS_COUNT if max_objects < 100 else 1, size=object_count)
        positions = corners[:, None] + sizes[:, None] * rng.random((object_count, point_count, 2))
        points = np.dstack([positions, rng.random((object_count, point_count)) < 0.8])
        is_crowd = (rng.random(object_count) < crowd_fraction) & (np.arange(object_count) > 0)
        fields = {"landmarks": points} if point_count else {}
        objects_by_image.append(make_objects(boxes, labels.tolist(), is_crowd.tolist(), **fields))

        count = 2 * object_count
        rows = rng.integers(max(1, object_count), size=count)
        offsets = np.tile(sizes[rows], 2) * rng.uniform(-0.2, 0.2, (count, 4)) * rng.random((count, 1))
        predicted_labels = np.where(rng.random(count) < 0.2, rng.integers(CLASS_COUNT, size=count), labels[rows])
        if point_count:
            fields = {"landmarks": np.float32(points[rows] + rng.normal(0, 2, points[rows].shape))}
        scores = np.sort(rng.random(count).round(score_decimals))[::-1].astype(np.float32)
        predicted_boxes = np.float32(boxes[rows] + offsets)
        detections_by_image.append(Detections(predicted_boxes, scores, predicted_labels, task.classes, fields))
    return build_results(task, objects_by_image, detections_by_image)


def convert_to_coco(results):
    """Return the labels of `results` as a COCO document, and its detections as COCO results."""

    def make_record(image_index, box, label):
        x1, y1, x2, y2 = box.tolist()
        return {"image_id": image_index, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}

    annotations = []
    records = []
    for image_index, (objects, detections) in enumerate(zip(results.targets, results.detections, strict=True)):
        for row, box in enumerate(objects.boxes):
            annotation = make_record(image_index, box, objects.labels[row])
            _, _, width, height = annotation["bbox"]
            annotation |= {"id": len(annotations) + 1, "area": width * height, "iscrowd": int(objects.ignored[row])}
            if results.has_points:
                points = objects.fields["landmarks"][row]
                annotation |= {"keypoints": points.ravel().tolist(), "num_keypoints": int(points[:, 2].sum())}
            annotations.append(annotation)
        for row, box in enumerate(detections.boxes):
            record = make_record(image_index, box, detections.labels[row]) | {"score": float(detections.scores[row])}
            if results.has_points:
                record["keypoints"] = detections.landmarks[row].ravel().tolist()
            records.append(record)
    images = [{"id": index, "width": 500, "height": 500} for index in range(len(results.targets))]
    categories = [{"id": label, "name": name} for label, name in enumerate(results.data.task.classes)]
    return {"info": {}, "images": images, "categories": categories, "annotations": annotations}, records


def run_pycocotools(results, iou_type="bbox", **parameters):
    """Return a summarised `COCOeval` of `results`, whose `params` are updated with `parameters`."""
    document, records = convert_to_coco(results)
    with redirect_stdout(StringIO()):
        ground_truth = COCO()
        ground_truth.dataset = document
        ground_truth.createIndex()
        evaluator = COCOeval(ground_truth, ground_truth.loadRes(records), iou_type)
        vars(evaluator.params).update(parameters)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator
