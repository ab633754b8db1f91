from html.parser import HTMLParser
from pathlib import Path

import pytest

from pipefit.detection.details import Details, Mark, Picture
from pipefit.history import StepRecord
from pipefit.report.charts import format_duration, memory_chart, precision_line, time_ticks
from pipefit.report.page import render
from pipefit.resources import MI
from tests.sizing.histories import keep, pipefit, record, run, run_of

HOSTILE = """"><script>alert(1)</script><img src=x> {{ 7*7 }} & 猫"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._words = [], set(), []
        self.feed(html)
        self.text = " ".join(self._words)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self._words += data.split()


def test_it_shows_the_run():
    metrics = {"map50": 0.9123, "map": 0.5, "classes": {"cat": {"ap50": 0.875, "boxes": 1200}}}
    results = {"metrics": metrics, "test_metrics": {"map50": 0.8, "map": None}, "pushed_model": "/serving/1"}
    steps = {"Train": record(1000, limit=4096), "Push": StepRecord(cpu_millis=250, memory_limit_bytes=256 * MI)}
    text = Page(render([run_of(100, steps, splits={"train": 1234}, **results)])).text
    for shown in (
        "Train 1000Mi of 4Gi",
        "Train 4Gi 1000Mi 1216Mi 1 0.9 keep",
        "Push skipped 256Mi - keep",
        "train 1,234",
        "This model 0.912 0.500 Test split 0.800 -",
        "cat 0.875 1,200",
        "Pushed to /serving/1",
    ):
        assert shown in text


def test_users_text_stays_text_and_nothing_is_fetched():
    texts = dict.fromkeys(("pipeline", "profile", "error", "verdict", "pushed_model"), HOSTILE)
    metrics = {HOSTILE: 1, "classes": {HOSTILE: {HOSTILE: 0.5, "ap50": HOSTILE}}}
    lists = {"classes": [HOSTILE], "warnings": [HOSTILE], "splits": {HOSTILE: 1}, "metrics": metrics}
    html = render([run_of(1, {HOSTILE: record(100)}, **texts, **lists)])
    page = Page(html)
    assert page.text.count(HOSTILE) >= 14
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert "url(" not in html and "@import" not in html


def test_classes_are_compared_also_where_the_two_models_know_different_ones():
    def scored(**classes):
        return {"classes": {name: {"ap50": ap50, "boxes": 4} for name, ap50 in classes.items()}}

    metrics = scored(ant=0.9, bee=0.5, cat=0.0) | {"unknown_classes": ["cat"], "absent_classes": {"dog": {"boxes": 0}}}
    baseline = scored(ant=0.7, bee=0.0, cat=0.25) | {"unknown_classes": ["bee"], "absent_classes": {"emu": {}}}
    text = Page(render([run_of(1, {}, metrics=metrics, baseline_metrics=baseline)])).text
    rows = "cat not in model 0.000 4 0.250 -0.250 bee 0.500 4 not in model ant 0.900 4 0.700 +0.200"
    assert f"{rows} dog absent - 0 absent emu absent - - absent" in text


def test_curves_and_images_come_from_the_artifact_and_a_deleted_one_does_no_harm(tmp_path):
    marks = [Mark(outcome=outcome, class_name=HOSTILE, box=(0, 0, 1, 1)) for outcome in ("missed", "wrong")]
    picture = Picture(name=HOSTILE, width=1, height=1, jpeg=HOSTILE, marks=marks)
    curves = {f"class {number}": [number / 100] * 101 for number in range(1, 100)} | {HOSTILE: [0.0] * 101}
    (tmp_path / "details.json").write_text(Details(curves=curves, worst_images=[picture]).model_dump_json())
    runs = [run_of(1, {"Evaluator": record(100, outputs={"evaluation": tmp_path.name})})]
    page = Page(render(runs, tmp_path.parent))
    assert f"All classes 0.495 0 recall 1 {HOSTILE} 0.000" in page.text and "class 99 0.990" in page.text
    assert f"{HOSTILE} 1 missed, 1 wrong, 0 right {HOSTILE} {HOSTILE}" in page.text
    assert page.tags.count("img") == 2 and "script" not in page.tags
    assert "Worst images" not in render(runs, tmp_path / "elsewhere")


def test_the_precision_curve():
    assert precision_line([1, 1, 0.5, 0.5, 0]) == "M0 0H25V50H75V100H100"


def test_a_cached_step_shows_the_run_that_it_came_from():
    cached = run(6, 0, status="cached")
    text = Page(render([run(6, 700), run(100, 900), run(6, 800, settings_digest="other"), cached])).text
    assert "Train cached 8Gi 700Mi*" in text
    assert "Cached. Measured 2026-01-01 00:00 UTC." in text
    assert "Train cached 8Gi - keep" in Page(render([cached])).text


def test_retries_and_failures():
    retried = run(6, 1500, limit=2048, exceeded_limits=[512 * MI, 1024 * MI])
    assert "Retried after running out at 512Mi, 1Gi." in Page(render([retried])).text
    assert "Train 512Mi 1500Mi 1760Mi" in Page(render([retried])).text
    stopped = run(6, 900, limit=512, status="out_of_memory", wall_seconds=0)
    assert "Train out of memory 512Mi 900Mi" in Page(render([stopped])).text


@pytest.mark.parametrize("metrics", [None, {}, {"accuracy": None}, {"classes": ["a"], "curve": [1, 2]}])
def test_an_empty_run_or_unusual_metrics(metrics):
    assert "Timeline" in Page(render([run_of(0, {}, metrics=metrics, wall_seconds=0)])).text


def test_the_memory_curve():
    chart = memory_chart(record(540, limit=1000, memory_samples=[(0, 270 * MI), (10, 540 * MI)]))
    assert (chart.line, chart.limit_y) == ("M0 100H0V75H50V50H100", 7.41)


def test_times():
    seconds = (0.44, 59.96, 61, 3599.7, 5400)
    assert list(map(format_duration, seconds)) == ["0.4 s", "1 min", "1 min 1 s", "1 h", "1 h 30 min"]
    assert time_ticks(123) == [0, 30, 60, 90, 120]
    assert all(1 <= len(time_ticks(1.7**power)) <= 8 for power in range(-5, 30))


def test_the_command_reports_the_newest_run_or_the_one_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "There are no runs in output" in pipefit("report").stderr
    keep(Path("output"), first := run(6, 700), second := run(6, 900))

    assert pipefit("report").stdout == f"Wrote output/runs/{second.run_id}/report.html\n"
    assert "900Mi" in Path("output/runs", second.run_id, "report.html").read_text()
    pipefit("report", "--run", first.run_id[:-1], "--to", "pages/first.html")
    assert "900Mi" not in Path("pages/first.html").read_text()
    assert "Several runs" in pipefit("report", "--run", "2026").stderr
    assert second.run_id in pipefit("report", "--run", "1999").stderr
    assert "Cannot write pages" in pipefit("report", "--to", "pages").stderr
