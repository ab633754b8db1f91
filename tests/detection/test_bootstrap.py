import numpy as np
import pytest

from pipefit.detection.bootstrap import compare_detectors, resample_ap
from pipefit.detection.metrics import CocoMetrics, Detections, Objects

CLASSES = ["cat", "dog", "owl"]


def draw_truth(random, image_count, classes=CLASSES):
    images = []
    for _ in range(image_count):
        corners = random.uniform(0, 0.7, (random.integers(1, 5), 2))
        names = random.choice(classes, len(corners)).tolist()
        images.append(Objects(np.hstack([corners, corners + 0.2]), names, random.random(len(corners)) < 0.05))
    return images


def simulate_detections(random, images, recalls=None):
    """Each true box is found at its class's recall, a little displaced, beside one false detection an image."""
    results = []
    for truth in images:
        is_found = random.random(len(truth.boxes)) < [(recalls or {}).get(name, 0.9) for name in truth.class_names]
        boxes = np.vstack([truth.boxes[is_found], [[0.9, 0.9, 1, 1]]])
        names = [*np.array(truth.class_names)[is_found].tolist(), truth.class_names[0]]
        results.append(Detections(boxes + random.normal(0, 0.012, boxes.shape), names, random.random(len(boxes))))
    return results


def score_images(images, detections):
    metrics = CocoMetrics()
    for pair in zip(images, detections, strict=True):
        metrics.add_image(*pair)
    return metrics.result()


@pytest.mark.parametrize("seed", range(5))
def test_resample_ap_equals_scoring_the_repeated_images(seed):
    random = np.random.default_rng(seed)
    images = draw_truth(random, 12)
    detections = simulate_detections(random, images)
    weights = random.multinomial(12, [1 / 12] * 12, 4)
    table = score_images(images, detections)["classes"]
    for row, counts in enumerate(weights):
        indices = np.repeat(np.arange(12), counts)
        expected = score_images([images[i] for i in indices], [detections[i] for i in indices])["classes"]
        for name in table:
            actual = resample_ap(table.matches[name], weights.astype(float))[row]
            assert actual == pytest.approx(expected[name]["ap"] if name in expected else np.nan, nan_ok=True)


def test_interval_covers_the_difference_and_narrows_with_more_images():
    random, widths = np.random.default_rng(0), []
    for image_count in (30, 600):  # The second exceeds both the image groups and the points of a curve.
        images = draw_truth(random, image_count)
        candidate, baseline = (score_images(images, simulate_detections(random, images)) for _ in range(2))
        low, high = compare_detectors(candidate["classes"], baseline["classes"]).interval
        assert low < candidate["map"] - baseline["map"] < high
        widths.append(high - low)
    assert widths[0] > 3 * widths[1]


def test_regression_names_only_the_class_that_fell():
    random = np.random.default_rng(1)
    images = draw_truth(random, 60)
    baseline = score_images(images, simulate_detections(random, images))
    candidate = score_images(images, simulate_detections(random, images, {"dog": 0.2}))
    (regression,) = compare_detectors(candidate["classes"], baseline["classes"]).regressions
    assert regression[:3] == ("dog", baseline["classes"]["dog"]["ap"], candidate["classes"]["dog"]["ap"])


def test_equally_good_detectors_rarely_show_a_regression():
    random, false_alarm_count = np.random.default_rng(2), 0
    for _ in range(20):
        images = draw_truth(random, 16)
        candidate, baseline = (score_images(images, simulate_detections(random, images)) for _ in range(2))
        false_alarm_count += bool(compare_detectors(candidate["classes"], baseline["classes"]).regressions)
    assert false_alarm_count <= 2
