import pytest
from PIL import Image
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from pipefit.detection.convention import Box, LabelledImage
from pipefit.errors import UserError
from pipefit.notebook import Result
from tests.components.helpers import encode, examples_artifact
from tests.report.test_page import HOSTILE, Page
from tests.sizing.histories import keep, record, run_of


@pytest.fixture
def result(tmp_path):
    good = LabelledImage(encode(Image.new("RGB", (8, 8))), HOSTILE, 8, 8, (Box(0.25, 0, 1, 0.5),), (HOSTILE,), (1,))
    examples_artifact(tmp_path / "examples", {"eval": [good.serialize(), LabelledImage(b"?", "cut", 8, 8).serialize()]})
    counts = {"num_non_missing": 1, "tot_num_values": 1200}
    words = {"common_stats": counts, "unique": 1, "top_values": [{"value": "<i>$x$", "frequency": 1200}]}
    features = [
        {"path": {"step": [HOSTILE]}, "string_stats": words},
        {"name": "width", "num_stats": {"common_stats": counts, "min": 0.125, "mean": 640, "max": float("inf")}},
    ]
    messages = {
        "statistics/Split-eval/FeatureStats.pb": DatasetFeatureStatisticsList(
            datasets=[{"num_examples": 2, "features": features}]
        ),
        "anomalies/Split-eval/SchemaDiff.pb": Anomalies(anomaly_info={"width": {"description": HOSTILE}}),
    }
    for name, message in messages.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(message.SerializeToString())
    step = record(100, outputs={name: name for name in ("examples", "statistics", "anomalies")})
    keep(tmp_path, run_of(1, {"Read": step}, splits={"val": 2}, split_labels={"eval": "val"}, classes=[HOSTILE]))
    return Result(tmp_path)


def test_it_shows_all_its_parts_as_text_and_fetches_nothing(result):
    html = result._repr_html_()
    page = Page(html)
    for shown in (
        "Memory over time",
        f"{HOSTILE} 1 box",
        "The image cut cannot be decoded",
        f"{HOSTILE} val 50% 1,200 different 1 <i>$x$ 1,200",
        "width val 50% 1,200 min 0.125 mean 640 max inf",
        f"val width {HOSTILE}",
    ):
        assert shown in page.text
    assert "inset: 0% 0% 50.0% 25.0%" in html
    assert not {"script", "link", "iframe"} & set(page.tags) and "href" not in page.attributes
    assert page.tags.count("img") == html.count('src="data:image/jpeg') == 1


def test_what_a_run_lacks_is_named(result):
    with pytest.raises(UserError, match=r"no split test\. The splits are: val"):
        result.images("test")
    with pytest.raises(UserError, match="did not get as far as Evaluator"):
        result.metrics()
