"""The exported repository on a real Triton, and `pipefit stream` through it."""

import io
import json
from contextlib import closing

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
from PIL import ExifTags, Image

from pipefit.serving import wire
from pipefit.serving.predictor import Predictor
from tests.cluster.helpers import pipefit
from tests.services.triton import triton
from tests.serving.stream.helpers import Pipe, assert_answered, grey, mock_brokers, numbered, push_model, wait_for

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    version = push_model(folder / "serving/7")
    assert pipefit("export", "triton", version.parent, folder / "models").exit_code == 0
    with triton(folder, folder / "models") as (http, grpc):
        yield Predictor(str(version)), http, triton_grpc.InferenceServerClient(grpc)


def infer(client, images):
    tensor = triton_grpc.InferInput("images", [len(images)], "BYTES").set_data_from_numpy(np.array(images, object))
    answer = client.infer("detector", [tensor])
    return {output.name: answer.as_numpy(output.name) for output in wire.OUTPUTS}


def test_it_gives_the_predictors_results(served):
    predictor, _, client = served
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.linear_gradient("L").resize((90, 30)).save(turned := io.BytesIO(), "JPEG", exif=exif)
    images = [grey(200), turned.getvalue(), grey(0, kind="BMP"), grey(77, kind="WEBP")]  # The BMP ends in zeros.

    arrays = infer(client, images)

    np.testing.assert_equal(arrays, wire.to_arrays([predictor.predict_photo(image) for image in images]))
    assert arrays["image_size"][1].tolist() == [30, 90]
    with pytest.raises(triton_grpc.InferenceServerException, match=r"INVALID_ARGUMENT.*Image 2 of 2 cannot be decoded"):
        infer(client, [grey(1), b"text"])


def test_the_worker_streams_through_it_and_waits_while_the_model_is_unloaded(served, tmp_path):
    _, http, client = served
    with mock_brokers() as brokers, closing(Pipe(brokers, "photos", tmp_path)) as pipe:
        pipe.send(*numbered(range(100)), {"key": b"bad", "value": b"text"})
        with pipe.worker("--endpoint", f"http://{http}") as worker:
            worker.says("Assigned")
            pipe.by_key(pipe.output, 100)
            client.unload_model("detector")
            wait_for(lambda: not client.is_model_ready("detector"), "the unloading")
            pipe.send(*numbered(range(100, 200)))
            worker.says("Waiting for http")
            client.load_model("detector")
            results = pipe.by_key(pipe.output, 200)
            assert worker.stop() == 0
        (dead,) = pipe.by_key(pipe.dead_letter, 1).values()

    assert "Stopped: 200 results, 1 dead letters." in worker.log
    assert_answered(results, range(200))
    content = json.loads(results[b"0"].value())
    assert (content["model_version"], content["detections"][0]["class_name"]) == ("7", "café")
    assert b"The image cannot be decoded" in dict(dead.headers())["pipefit.reason"]
