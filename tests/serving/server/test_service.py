import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import tritonclient.grpc as triton

from pipefit.detection.images import ImageSize
from pipefit.detection.metrics import Detections
from pipefit.resources import MI
from pipefit.serving.server import rpc, service
from pipefit.serving.server.memory import Shares
from pipefit.serving.server.metrics import Metrics
from pipefit.serving.server.refusal import Refusal
from pipefit.serving.wire import Result


def test_a_long_wait_for_a_thread_gets_429_but_a_slow_image_is_finished(monkeypatch):
    started, may_finish = threading.Event(), threading.Event()

    def predict(image):
        started.set()
        may_finish.wait()
        return image, "1"

    async def two_requests():
        served = service.Service("detector", SimpleNamespace(threads=1, shares=Shares.of(0), predict=predict))
        served.use_loaded_model()
        monkeypatch.setattr(service, "QUEUE_SECONDS", 0.3)
        slow = asyncio.create_task(served.predict([b"slow"]))
        await asyncio.to_thread(started.wait)
        try:
            with pytest.raises(Refusal) as refused:
                await served.predict([b"queued"])
        finally:
            may_finish.set()
        return refused.value.status, await slow

    assert asyncio.run(two_requests()) == (429, ([b"slow"], "1"))


def test_grpc_still_answers_once_a_larger_model_has_left_less_room():
    nothing = Result(ImageSize(4, 2), Detections(np.zeros((0, 4)), [], np.zeros(0)))
    engine = SimpleNamespace(threads=1, version="1", shares=Shares.of(64 * MI), predict=lambda _: (nothing, "1"))

    async def ask():
        served = service.Service("detector", engine)
        server, port = rpc.listen("127.0.0.1:0", served, Metrics(served), connection_limit=8)
        await server.start()
        engine.shares = Shares.of(32 * MI)
        served.use_loaded_model()

        def infer(image):
            tensor = triton.InferInput("images", [1], "BYTES").set_data_from_numpy(np.array([image], object))
            with triton.InferenceServerClient(f"127.0.0.1:{port}") as client:
                return client.infer("detector", [tensor]).as_numpy("image_size").tolist()

        try:
            assert await asyncio.to_thread(infer, b"small") == [[4, 2]]
            with pytest.raises(triton.InferenceServerException, match="over the limit"):
                await asyncio.to_thread(infer, b"x" * 3 * MI)
            assert served.bodies.used == 0
        finally:
            await server.stop(0)

    asyncio.run(ask())
