"""What Evaluator runs: COCO's mAP, from the exported model as a client would call it."""

from typing import Any

from pipefit.detection.convention import ENCODED, image_name
from pipefit.detection.details import Details
from pipefit.detection.metrics import CocoMetrics, labelled_objects
from pipefit.records import Example, read_records
from pipefit.records.example import values
from pipefit.records.streams import batches
from pipefit.serving.pictures import WorstImages
from pipefit.serving.predictor import Predictor
from pipefit.steps.grant import current_grant
from pipefit.steps.messages import report_progress
from pipefit.versions import model_classes

BATCH_IMAGES, BATCH_BYTES = 32, 8 << 20
IMAGE_BYTES, RESERVED_BYTES = 192 << 20, 256 << 20  # For each image that is worked on at once, and for all else.


def evaluate(model_dir: str, files: list[str]) -> dict[str, Any]:
    metrics, worst = CocoMetrics(model_classes(model_dir)), WorstImages(count=8, min_score=0.3)
    predictor, grant = Predictor(model_dir), current_grant()
    at_once = grant.how_many(IMAGE_BYTES, reserved_bytes=RESERVED_BYTES, at_most=grant.threads)
    for batch in batches((record for file in files for record in read_records(file)), BATCH_IMAGES, BATCH_BYTES):
        examples = list(map(Example.FromString, batch))
        images = [values(example, ENCODED)[0] for example in examples]
        for example, encoded, detections in zip(examples, images, predictor.predict(images, at_once), strict=True):
            objects = labelled_objects(example)
            worst.add(encoded, image_name(example), objects, detections, metrics.add_image(objects, detections))
        report_progress(f"scored {metrics.images:,} images")
    details = Details(curves=metrics.curves(), worst_images=worst.pictures(), min_score=worst.min_score)
    return metrics.result() | {"details": details}
