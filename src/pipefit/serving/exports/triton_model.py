"""The model.py of an exported Triton model: pipefit's predictor, on Triton's Python backend."""

import json
import sys
from pathlib import Path
from typing import Any

import triton_python_backend_utils as backend

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / "pipefit.zip"))

import pipefit  # noqa: E402, F401 (It disables ONNX Runtime's telemetry, so it must be imported first.)

try:
    import onnxruntime  # noqa: F401

    from pipefit.detection.images import ImageError
    from pipefit.serving import wire
    from pipefit.serving.limits import cpu_limit
    from pipefit.serving.predictor import Predictor
except ModuleNotFoundError as error:
    raise ImportError(
        f"{error.name} is not installed. In Triton's container, run: pip install -r {HERE.parent}/requirements.txt"
    ) from None


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        instances = sum(group["count"] for group in json.loads(arguments["model_config"])["instance_group"])
        self._predictor = Predictor(str(HERE), threads=max(1, cpu_limit() // instances))

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        images = backend.get_input_tensor_by_name(request, wire.INPUT.name).as_numpy()
        if not 0 < len(images) <= wire.MAX_IMAGES:
            return _refusal(f"Send 1 to {wire.MAX_IMAGES} images in a request.")
        results = []
        for number, encoded in enumerate(images, start=1):
            try:
                results.append(self._predictor.predict_photo(encoded))
            except ImageError as error:
                which = f"Image {number} of {len(images)}" if len(images) > 1 else "The image"
                return _refusal(f"{which} {error}.")
        return backend.InferenceResponse([backend.Tensor(*output) for output in wire.to_arrays(results).items()])


def _refusal(reason: str) -> Any:
    return backend.InferenceResponse(error=backend.TritonError(reason, backend.TritonError.INVALID_ARG))
