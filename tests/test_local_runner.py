"""The template, through the command that users type."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.data_cases import ENCODED, FAULTY, FAULTY_INDEX, cases, make_record, write_records

ROOT = Path(__file__).parent.parent
EARLY = ["ImportExampleGen", "StatisticsGen", "SchemaGen", "ExampleValidator", "Transform"]


def local_runner(folder, *arguments, **settings):
    variables = {f"PIPEFIT_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, ROOT / "local_runner.py", "--output", "out put", "--summary", "summary.json", *arguments]
    (folder / "tmp").mkdir(exist_ok=True)
    environment = os.environ | variables | {"TMPDIR": str(folder / "tmp")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    summary = json.loads((folder / "summary.json").read_text())
    assert done.returncode == (0 if summary["status"] == "succeeded" else 1), done.stderr
    assert not list((folder / "tmp").iterdir())
    return summary, done.stdout + done.stderr


def with_status(summary, status):
    return [name for name, step in summary["steps"].items() if step["status"] == status]


def test_from_too_little_memory_to_a_pushed_model_that_a_worse_one_does_not_replace(tmp_path):
    # One data set with every odd image and annotation that the checks accept, so that all of them are trained on.
    odd = [record for case in cases().values() if case.ok for record in unusual_records(case)]
    records = [make_record(index) for index in range(100, 160)]
    write_records(tmp_path / "my data", {"train.record": records[:48] + odd, "test.record": records[48:]})
    small = {"data": "my data", "image_size": 64, "train_steps": 150}
    resources = (ROOT / "pipeline/resources.yaml").read_text() + "  tight:\n    Trainer: {memory: 200Mi}\n"
    (tmp_path / "resources.yaml").write_text(resources)

    summary, printed = local_runner(tmp_path, "--resources", "resources.yaml", "--profile", "tight", **small)
    assert with_status(summary, "succeeded") == EARLY and with_status(summary, "out_of_memory") == ["Trainer"]
    assert "Raise profiles.tight.Trainer.memory in resources.yaml" in printed
    assert not (tmp_path / "out put/serving").exists()

    first, printed = local_runner(tmp_path, **small)
    assert with_status(first, "cached") == EARLY
    assert first["splits"] == {"train": 48 + len(odd), "test": 12} and first["test_metrics"] is None
    assert first["metrics"]["map50"] > 0.5
    assert Path(first["pushed_model"], "saved_model.pb").exists() and first["pushed_model"] in printed
    described = json.loads(Path(first["pushed_model"], "pipefit.json").read_text())
    assert (described["run"], described["metrics"]) == (first["run_id"], first["metrics"])
    assert sorted(described["classes"]) == sorted(first["classes"])
    assert first["steps"]["Evaluator"]["peak_memory_bytes"] < 500 << 20  # TensorFlow alone takes 700 MiB.
    assert not any(noise in printed.lower() for noise in ("tensorflow", "cuda", "absl", "traceback"))

    again, _ = local_runner(tmp_path, **small)
    assert len(with_status(again, "cached")) == 8 and again["metrics"] == first["metrics"]

    worse, printed = local_runner(tmp_path, **small | {"train_steps": 1, "min_map50": 0})
    assert with_status(worse, "cached") == EARLY
    assert worse["pushed_model"] is None and worse["baseline_metrics"]["map50"] == first["metrics"]["map50"]
    assert f"{first['metrics']['map']:.3f}" in worse["verdict"] and worse["verdict"] in printed
    assert len(list(tmp_path.glob("out put/serving/[0-9]*"))) == 1


def unusual_records(case):
    lists = [content for content in case.files.values() if not isinstance(content, bytes)]
    faulty = [records[FAULTY_INDEX] for records in lists if len(records) == 30]
    usual = make_record(FAULTY_INDEX)
    return [record for record in faulty if record.keys() == usual.keys() and record[ENCODED] != usual[ENCODED]]


def test_a_cut_image_stops_the_run_before_training_and_is_named(tmp_path):
    write_records(tmp_path / "data", cases()["truncated_jpeg"].files)
    summary, printed = local_runner(tmp_path, "--data", "data")
    assert summary["steps"]["Trainer"]["status"] == "skipped"
    assert "data.tfrecord" in printed and FAULTY in printed and "Traceback" not in printed


def test_a_bad_resources_file_is_refused_before_anything_runs(tmp_path):
    text = (ROOT / "pipeline/resources.yaml").read_text().replace("  Pusher:", "  Pushre:")
    (tmp_path / "resources.yaml").write_text(text)
    summary, printed = local_runner(tmp_path, "--resources", "resources.yaml")
    assert "Pushre" in printed and "Pusher" in summary["error"]
    assert not (tmp_path / "out put").exists()


def test_building_the_pipeline_loads_neither_tensorflow_nor_beam():
    program = "import sys, local_runner as r; r.create_pipeline(r.Settings.load()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "tfx.orchestration.pipeline" in loaded and not {"tensorflow", "apache_beam"} & set(loaded)
