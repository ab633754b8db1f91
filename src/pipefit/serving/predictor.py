"""Runs an exported detector on encoded images."""

import importlib.util
import io
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from pipefit.detection.images import ImageSize
from pipefit.detection.metrics import Detections
from pipefit.detection.orientation import parse_header
from pipefit.detection.pixels import decoding_bytes, upright_pixels
from pipefit.errors import UserError, needing_extra
from pipefit.names import ONNX_FILE
from pipefit.serving.wire import Result

INPUT, OUTPUTS, CLASSES = "pixels", ("boxes", "scores", "class_ids"), "classes"
# A model with this metadata entry was trained on 16-bit images with stretched contrast. One without it, on high bytes.
STRETCH_CONTRAST_KEY = "stretch_contrast"
PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")  # Only onnxruntime-gpu has the first.
SMALL_DECODING_BYTES = 64 << 20


class OnnxModel:
    def __init__(self, model_dir: str, threads: int = 1) -> None:
        with needing_extra("serve"):
            import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # It would burn a shared core.
        options.enable_mem_pattern = False  # It holds a second set of buffers, and is no faster here.
        options.log_severity_level = 4  # It would print each error as well as raise it.
        providers = [name for name in PROVIDERS if name in onnxruntime.get_available_providers()]
        try:
            path = os.path.join(model_dir, ONNX_FILE)
            self._session = onnxruntime.InferenceSession(path, options, providers)
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.class_names: list[str] = json.loads(metadata[CLASSES])
            self.stretch_contrast = metadata.get(STRETCH_CONTRAST_KEY) == "true"
            _, height, width, _ = self._session.get_inputs()[0].shape
            self.size = ImageSize(int(width), int(height))
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise UserError(f"Cannot load the model in {model_dir}: {error}") from error

    def detect(self, encoded: bytes) -> Detections:
        return self.detect_pixels(upright_pixels(encoded, self.size, stretch_contrast=self.stretch_contrast)[0])

    def size_for(self, encoded: bytes) -> ImageSize:
        return self.size

    def detect_pixels(self, image: Image.Image) -> Detections:
        boxes, scores, class_ids = self._session.run(OUTPUTS, {INPUT: np.asarray(image)[None]})
        return Detections(boxes, [self.class_names[number] for number in class_ids.tolist()], scores)


class _SavedModelOnly:
    """A version with no ONNX model. It does not say what size it takes, so photos are only held to a largest one."""

    LARGEST_SIDE = 2048
    BYTES_PER_PIXEL = 24  # The bitmap, its copies, and TensorFlow's floats.

    def __init__(self, model_dir: str) -> None:
        require_tensorflow(model_dir)
        from pipefit.serving.saved_model import SavedModel

        self._saved_model = SavedModel(model_dir)
        self.stretch_contrast = self._saved_model.stretch_contrast

    def detect(self, encoded: bytes) -> Detections:
        pixels, _ = upright_pixels(encoded, self.size_for(encoded), stretch_contrast=self.stretch_contrast)
        return self.detect_pixels(pixels)

    def size_for(self, encoded: bytes) -> ImageSize:
        return ImageSize(*(min(side, self.LARGEST_SIDE) for side in parse_header(encoded).upright))

    def detect_pixels(self, image: Image.Image) -> Detections:
        bitmap = io.BytesIO()
        image.save(bitmap, "BMP")
        return self._saved_model.detect(bitmap.getvalue())


def has_onnx(model_dir: str) -> bool:
    return os.path.exists(os.path.join(model_dir, ONNX_FILE))


def require_tensorflow(model_dir: str) -> None:
    if not importlib.util.find_spec("tensorflow"):
        raise UserError(
            f"The model in {model_dir} has no {ONNX_FILE}, so it needs tensorflow, which is not installed. "
            "Run the pipeline again to push a model that has one, or use ./run or pipefit's `pipeline` extra."
        )


class Predictor:
    """Uses the ONNX model. Only a folder without one needs TensorFlow. Several threads may call it at once."""

    def __init__(self, model_dir: str, threads: int = 1) -> None:
        self.uses_onnx = has_onnx(model_dir)
        self._model = OnnxModel(model_dir, threads) if self.uses_onnx else _SavedModelOnly(model_dir)

    def predict(self, images: Sequence[bytes], at_once: int = 1) -> list[Detections]:
        """Boxes are fractions of each upright image, and the best come first.

        Up to `at_once` are worked on together, unless one takes much memory to decode, or TensorFlow is loaded.
        """
        if at_once == 1 or not self.uses_onnx or any(self.memory_for(image) > SMALL_DECODING_BYTES for image in images):
            return list(map(self._model.detect, images))
        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(self._model.detect, images))

    def predict_photo(self, encoded: bytes) -> Result:
        """Like `predict` for one image, and also gives its upright size. Raises ImageError for a bad one."""
        pixels, size = self.decode_image(encoded, self._model.size_for(encoded))
        return Result(size, self._model.detect_pixels(pixels))

    def decode_image(self, encoded: bytes, size: ImageSize) -> tuple[Image.Image, ImageSize]:
        """The pixels that this model sees, resized to `size`; and the image's own upright size."""
        return upright_pixels(encoded, size, stretch_contrast=self._model.stretch_contrast)

    def memory_for(self, encoded: bytes) -> int:
        """The most bytes that `predict_photo` adds to a warm model's. Raises ImageError for a bad header."""
        size = self._model.size_for(encoded)
        per_pixel = 0 if self.uses_onnx else _SavedModelOnly.BYTES_PER_PIXEL
        return decoding_bytes(encoded, size) + per_pixel * size.width * size.height
