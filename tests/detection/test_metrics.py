import random

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pipefit.detection.metrics import CocoMetrics, Detections, Objects, overlaps

NAMES = ["ant", "bee", "猫", "never there"]


def random_image(chance):
    """Whole-number boxes on a small grid and coarse scores, so that equal overlaps and equal scores are common."""

    def box():
        x, y = chance.randrange(8), chance.randrange(8)
        return [x, y, x + chance.randrange(9), y + chance.randrange(1, 9)]

    true = [box() for _ in range(chance.choice([0, 1, 3, 12]))]
    objects = Objects(true, chance.choices(NAMES[:3], k=len(true)), [chance.random() < 0.15 for _ in true])
    found = [(box(), chance.choice(NAMES)) for _ in range(chance.choice([0, 2, 10, 10, 10, 450]))]
    for (x0, y0, x1, y1), name in chance.choices(list(zip(*objects[:2], strict=True)), k=len(true)):
        found.append(([x0, y0, x1 + chance.choice([0, 0, 0.5, 1, 3]), y1], name))
    scores = np.array([chance.randrange(1, 17) / 16 for _ in found])
    return objects, Detections(np.array([box for box, _ in found]), [name for _, name in found], scores)


def reference_precisions(images):
    def coco(annotations):
        result = COCO()
        result.dataset = {
            "images": [{"id": number} for number in range(len(images))],
            "categories": [{"id": number} for number in range(len(NAMES))],
            "annotations": [{"id": number, **each} for number, each in enumerate(annotations, 1)],
        }
        result.createIndex()
        return result

    def entry(image, box, name, **more):
        x0, y0, x1, y1 = map(float, box)
        place = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
        return {"image_id": image, "category_id": NAMES.index(name), **place, **more}

    true, found = [], []
    for number, (objects, detections) in enumerate(images):
        true += [entry(number, box, name, iscrowd=int(crowd)) for box, name, crowd in zip(*objects, strict=True)]
        found += [entry(number, box, name, score=score) for box, name, score in zip(*detections, strict=True)]
    evaluation = COCOeval(coco(true), coco(found), "bbox")
    evaluation.params.areaRng = evaluation.params.areaRng[:1]
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][:, :, :, 0, -1]  # Threshold, recall, class.


def measured(images, model_classes=None):
    metrics = CocoMetrics(model_classes)
    for objects, detections in images:
        metrics.add_image(objects, detections)
    return metrics


def score(images, model_classes=None):
    return measured(images, model_classes).result()


@pytest.mark.parametrize("seed", range(40))
def test_equals_pycocotools(seed):
    chance = random.Random(seed)
    images = [random_image(chance) for _ in range(chance.randint(4, 10))]
    precisions, result = reference_precisions(images), score(images)
    present = [number for number in range(len(NAMES)) if precisions[0, 0, number] >= 0]
    assert set(result["classes"]) == {NAMES[number] for number in present}
    curves = measured(images).curves()
    for number in present:
        assert curves[NAMES[number]] == pytest.approx(precisions[0, :, number], abs=1e-4)
        assert result["classes"][NAMES[number]]["ap"] == pytest.approx(precisions[:, :, number].mean(), abs=1e-9)
    assert result["map50"] == pytest.approx(precisions[0][:, present].mean(), abs=1e-9)
    assert result["map"] == pytest.approx(precisions[:, :, present].mean(), abs=1e-9)


def test_a_class_that_the_split_lacks_is_absent_and_an_unknown_one_scores_zero():
    boxes = np.array([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])
    image = Objects(boxes, ["ant", "bee"]), Detections(boxes, ["ant", "wasp"], np.array([0.9, 0.8]))
    result = score([image], ["ant", "wasp", "moth"])
    assert result == {
        "map50": 0.5,
        "map": 0.5,
        "images": 1,
        "boxes": 2,
        "classes": {
            "ant": {"ap50": 1, "ap": 1, "boxes": 1, "images": 1, "detections": 1},
            "bee": {"ap50": 0, "ap": 0, "boxes": 1, "images": 1, "detections": 0},
        },
        "absent_classes": {
            "moth": {"boxes": 0, "images": 0, "detections": 0},
            "wasp": {"boxes": 0, "images": 0, "detections": 1},
        },
        "unknown_classes": ["bee"],
    }


@pytest.mark.parametrize("seed", range(20))
def test_a_match_is_one_free_object_of_the_same_class(seed):
    objects, detections = random_image(random.Random(seed))
    metrics = CocoMetrics()
    taken = metrics.add_image(objects, detections).objects
    pairs = [(row, number) for row, number in enumerate(taken.tolist()) if number >= 0]
    assert len({number for _, number in pairs}) == len(pairs)
    for row, number in pairs:
        assert detections.class_names[row] == objects.class_names[number] and not objects.is_crowd[number]
        assert overlaps(detections.boxes[[row]] * 1.0, np.array([objects.boxes[number]]), np.array([False])) >= 0.5
    for name, curve in metrics.curves().items():  # The curve ends at the recall that these matches give.
        recall = [objects.class_names[number] for _, number in pairs].count(name)
        recall /= metrics.result()["classes"][name]["boxes"]
        assert np.count_nonzero(curve) / 100 == pytest.approx(recall, abs=0.0101)


def test_without_objects_there_is_no_score():
    result = score([(Objects([], []), Detections(np.array([[0, 0, 1, 1]]), ["ant"], np.array([0.9])))])
    assert (result["map50"], result["map"], result["classes"]) == (None, None, {})


def test_objects_past_the_end_of_the_crowd_flags_are_not_crowds():
    nothing = Detections(np.zeros((0, 4)), [], np.zeros(0))
    assert score([(Objects([[0, 0, 1, 1]] * 3, ["ant"] * 3, [1]), nothing)])["boxes"] == 2
