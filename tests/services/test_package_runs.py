"""Compiled packages run end to end: each step a new process, and every artifact through a real SeaweedFS."""

import pytest
from tfx.proto.trainer_pb2 import TrainArgs

from pipefit.kubeflow import modifiers
from tests.kubeflow.helpers import REPOSITORY, compile_pipeline, compile_template, make_project
from tests.kubeflow.launcher import Kubeflow
from tests.kubeflow.toy import toy_pipeline
from tests.services.seaweedfs import ACCESS_KEY, SECRET_KEY, object_store

pytestmark = [pytest.mark.services, pytest.mark.timeout(1200)]

SECRETS = {
    "mlpipeline-minio-artifact": {"accesskey": ACCESS_KEY, "secretkey": SECRET_KEY},
    "s3": {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY},
    "wrong": {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": "wrong"},
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("seaweedfs"), buckets=["mlpipeline", "data"]) as started:
        yield started


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project")


@pytest.fixture
def kubeflow(tmp_path, project, store):
    # The variable stands in for the cluster's DNS.
    environment = {"MINIO_ENDPOINT_URL": store.endpoint, "PYTHONPATH": str(REPOSITORY)}
    return Kubeflow(tmp_path, project, store=store.files, secrets=SECRETS, environment=environment)


def list_versions(store, serving_directory):
    return [path for path in store.files.ls(serving_directory) if not path.endswith("/.pushes")]


def test_with_only_an_image_the_sample_is_pushed_and_becomes_the_next_runs_baseline(tmp_path, kubeflow, store):
    kubeflow.image = REPOSITORY
    quickly = {"train_steps": 2, "min_map50": 0, "image_size": 64}
    serving = "mlpipeline/v2/artifacts/pipefit-detector/serving"

    first = kubeflow.run(compile_template(tmp_path, **quickly)).succeeded()
    (version,) = list_versions(store, serving)
    assert store.files.exists(f"{version}/saved_model.pb")
    scores = first["Evaluator"].metadata("pipefit_scores")
    assert scores["blessed"] == 1 and 0 <= scores["map50"] <= 1 and "baseline_map50" not in scores
    for step, execution in first.items():
        usage = execution.metadata("pipefit_usage")
        print(step, usage)
        assert 0 < usage["peak_memory_bytes"] < usage["memory_limit_bytes"], step
    records = sum(file.stat().st_size for file in (REPOSITORY / "data/sample").glob("*.tfrecord"))
    assert first["Trainer"].metadata("pipefit_usage")["input_bytes"] >= records

    second = kubeflow.run(compile_template(tmp_path, **quickly, seed=1)).succeeded()
    assert second.steps("succeeded") == {"DataProbe", "Baseline", "Trainer", "Evaluator", "Pusher"}
    assert f"The baseline is minio://{version}." in second["Baseline"].log
    assert second["Evaluator"].metadata("pipefit_scores")["baseline_map50"] == scores["map50"]


def test_example_gen_reads_a_bucket_and_new_data_at_the_same_address_is_no_cache_hit(kubeflow, project, store):
    from tests.kubeflow.toy import components, pipeline_of

    store.files.put(str(REPOSITORY / "data/sample"), "data/records", recursive=True)
    pipeline = pipeline_of(components.ImportExampleGen(input_base="s3://data/records"), root="s3://data/root")
    package = compile_pipeline(project, pipeline, modifiers.s3_access("s3", endpoint=store.endpoint))

    assert kubeflow.run(package).succeeded()["ImportExampleGen"].state == "succeeded"
    assert kubeflow.run(package).succeeded()["ImportExampleGen"].state == "cached"
    labels = "data/records/label_map.pbtxt"
    store.files.pipe_file(labels, store.files.cat_file(labels) + b"\n")
    assert kubeflow.run(package).succeeded()["ImportExampleGen"].state == "succeeded"


def test_a_refused_key_stops_the_run_instead_of_hiding_the_baseline(kubeflow, project, store):
    access = modifiers.s3_access("wrong", endpoint=store.endpoint)
    log = kubeflow.run(compile_pipeline(project, toy_pipeline(serving="s3://data/toy"), access))["DataProbe"].log
    assert log.splitlines()[-1].startswith("DataProbe cannot use s3://data/toy: ") and "Traceback" not in log


def test_stock_components_run_on_s3_and_minio_together_and_push_once(kubeflow, project, store):
    from tests.services.stock_pipeline import MODULE, MODULE_BESIDE_IT, stock_pipeline

    rows = "x\n" + "".join(f"{number}.5\n" for number in range(30))
    files = {"csv/rows.csv": rows, "code/module.py": MODULE, "code/scaling.py": MODULE_BESIDE_IT}
    store.files.pipe({f"data/{name}": text.encode() for name, text in files.items()})
    pipeline = stock_pipeline("minio://data/csv", "s3://data/code/module.py", "s3://data/served", "s3://data/root")
    package = compile_pipeline(project, pipeline, modifiers.s3_access("s3", endpoint=store.endpoint))

    first = kubeflow.run(package).succeeded()
    assert "records: 30" in first["Trainer"].log
    assert first["Bless"].metadata("pipefit_scores")["verdict"] == "stock baseline: False"
    (version,) = list_versions(store, "data/served")
    assert store.files.exists(f"{version}/saved_model.pb")

    second = kubeflow.run(package).succeeded()
    assert f"The baseline is s3://{version}." in second["latest_blessed_model_resolver"].log
    assert "not compared with itself" in second["Bless"].log
    assert list_versions(store, "data/served") == [version]


PREEMPTED = """
import os, keras
from pipefit.steps.fitting.checkpoints import Checkpoint, Progress

def run_fn(fn_args):
    weights = keras.Variable(keras.ops.zeros(5_000_000))  # More than one part of an upload.
    checkpoint = Checkpoint(fn_args.checkpoint_dir, [weights])
    if not (step := checkpoint.restore().step):
        weights.assign(weights + 3)
        checkpoint.save_if_due(Progress(7), now=True)
        os.kill(os.getpid(), 9)
    print("resumed at", step, "with", float(weights[-1]))
"""


def test_a_trainer_whose_pod_was_killed_finds_its_checkpoint_in_the_clusters_store(kubeflow, project, store):
    from tests.kubeflow.toy import components, pipeline_of

    (project / "preempted.py").write_text(PREEMPTED)
    store.files.put(str(REPOSITORY / "data/sample"), "data/to-train-on", recursive=True)
    example_gen = components.ImportExampleGen(input_base="minio://data/to-train-on")
    trainer = components.Trainer(
        examples=example_gen.outputs["examples"], run_fn="preempted.run_fn", train_args=TrainArgs()
    )
    package = compile_pipeline(project, pipeline_of(example_gen, trainer))

    def checkpoints():
        return [file for file in store.files.find("mlpipeline") if "/checkpoints/" in file]

    assert kubeflow.run(package)["Trainer"].state == "failed" and len(checkpoints()) == 1
    assert "resumed at 7 with 3.0" in kubeflow.run(package).succeeded()["Trainer"].log
    assert not checkpoints()
