"""The pushed SavedModel as a BentoML service. It runs in BentoML's own environment, without pipefit."""

import os
from pathlib import Path
from typing import Any

import bentoml

WORKERS, CORES = int(os.environ["WORKERS"]), int(os.environ["CORES"])


@bentoml.service(
    workers=WORKERS,
    threads=2 * CORES // WORKERS,  # TensorFlow releases the GIL, so requests overlap.
    traffic={"timeout": 120},
    logging={"access": {"enabled": False}},
)
class Detector:
    """The SavedModel takes one image at a time from a batch, so adaptive batching would add only its wait."""

    def __init__(self) -> None:
        import tensorflow as tf  # Here, so that the supervising process does not load it too.
        from PIL import Image

        tf.config.threading.set_intra_op_parallelism_threads(CORES // WORKERS)
        self._constant, self._open = tf.constant, Image.open
        self._model = tf.saved_model.load(os.environ["MODEL"])
        self._detect = self._model.signatures["serving_default"]
        self._detect(images=tf.io.encode_jpeg(tf.zeros((64, 64, 3), tf.uint8))[None])

    @bentoml.api
    def predict(self, image: Path, /) -> dict[str, Any]:
        return self._answer(image, min_score=0.3)

    @bentoml.api
    def predict_all(self, image: Path, /) -> dict[str, Any]:
        return self._answer(image, min_score=0)

    def _answer(self, file: Path, min_score: float) -> dict[str, Any]:
        with self._open(file) as image:
            width, height = image.size
        outputs = {
            name: value.numpy()[0] for name, value in self._detect(images=self._constant([file.read_bytes()])).items()
        }
        count = (outputs["scores"][: outputs["count"]] >= min_score).sum()
        boxes = (outputs["boxes"][:count] * (width, height, width, height)).round(1).tolist()
        found = zip(outputs["class_names"], outputs["scores"].tolist(), boxes, strict=False)
        detections = [{"class_name": name.decode(), "score": round(score, 4), "box": box} for name, score, box in found]
        return {"width": width, "height": height, "detections": detections}
