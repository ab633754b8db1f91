"""Credentials that a user passes reach no package, message, log, summary or metadata store."""

import json

import pytest

from pipefit.errors import UserError
from pipefit.kubeflow import modifiers
from pipefit.kubeflow.command.client import Client
from pipefit.kubeflow.command.parameters import typed_parameters
from pipefit.steps.beam import read_options
from tests.cluster.helpers import pipefit
from tests.kubeflow.helpers import REPOSITORY, compile_pipeline, make_project
from tests.kubeflow.toy import components, pipeline_of, toy_pipeline
from tests.local.helpers import Project

URI = "s3://AKIA:wJalr/hunter2+K7@bucket/data"


@pytest.fixture(autouse=True)
def loopback_endpoints(monkeypatch, tmp_path):
    """If a check is missing, the S3 client reaches only a closed loopback port."""
    variables = {"ENDPOINT_URL": "http://127.0.0.1:9", "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}
    for name, value in (variables | {"EC2_METADATA_DISABLED": "true", "MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.chdir(tmp_path)


def create_beam_pipeline(*arguments):
    return pipeline_of(components.ImportExampleGen(input_base="gs://bucket/data"), beam_pipeline_args=list(arguments))


def assert_compilation_refused(directory, pipeline, *op_modifiers, message="would put a secret", **options):
    with pytest.raises(UserError, match=message) as error:
        compile_pipeline(make_project(directory / "project"), pipeline, *op_modifiers, **options)
    assert "hunter2" not in str(error.value) and "wJalr" not in str(error.value)
    assert not (directory / "pipeline.yaml").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--azure_connection_string=AccountName=a;AccountKey=hunter2==;EndpointSuffix=b"],
        ["--azure_connection_string", "BlobEndpoint=https://a;SharedAccessSignature=sv=1&sig=hunter2"],
        ["--environment_options=process_variables=AWS_SECRET_ACCESS_KEY=hunter2"],
        ["--environment_options=process_variables=KAGGLE_KEY=hunter2"],
        ["--environment_options=process_variables=GOOGLE_CREDENTIALS=hunter2"],
        ["--environment_options=process_variables=HF_TOKEN=hunter2", "--environment_options=process_command=boot"],
        ["--environment_config", json.dumps({"command": "boot", "env": {"HF_TOKEN": "hunter2"}}, indent=1)],
        ["--extra_package=https://host/a.whl?X-Amz-Signature=hunter2"],
        ["--job_endpoint=https://me:wJalr/hunter2@host"],
    ],
    ids=lambda arguments: arguments[0][:45],
)
def test_a_secret_inside_a_beam_argument_is_refused(tmp_path, arguments):
    assert_compilation_refused(tmp_path, create_beam_pipeline(*arguments))


@pytest.mark.parametrize(
    "value",
    [{"hub": {"token": "hunter2"}}, {"headers": ["Authorization: Bearer hunter2"]}, {"source": URI}],
    ids=["token", "header", "uri"],
)
def test_a_secret_inside_a_property_is_refused(tmp_path, value):
    assert_compilation_refused(tmp_path, toy_pipeline(train_with={"custom_config": json.dumps(value)}))


@pytest.mark.parametrize(
    "modifier",
    [
        modifiers.environment(JAVA_OPTS="-Xmx1g -Ddb.password=hunter2"),
        modifiers.annotations({"example.com/api-token": "hunter2"}),
        modifiers.labels({"password": "hunter2"}),
        modifiers.s3_access(endpoint="https://me:wJalr/hunter2@store"),
    ],
    ids=["environment", "annotation", "label", "endpoint"],
)
def test_a_secret_from_a_modifier_is_refused(tmp_path, modifier):
    assert_compilation_refused(tmp_path, toy_pipeline(), modifier)


@pytest.mark.parametrize("argument", ["data", "serving", "root"])
def test_a_refused_uri_is_redacted(tmp_path, argument):
    assert_compilation_refused(tmp_path, toy_pipeline(**{argument: URI}), message=r"s3://\[hidden\]@bucket/data")


def test_a_refused_image_name_is_redacted(tmp_path):
    assert_compilation_refused(tmp_path, toy_pipeline(), image="me:hunter2@registry/a", message="not an image name")


def test_a_runtime_parameter_with_a_secret_is_refused():
    spec = {"root": {"inputDefinitions": {"parameters": {"data": {"parameterType": "STRING"}}}}}
    with pytest.raises(UserError, match="'data' would put a secret"):
        typed_parameters(spec, {"data": URI})


def test_an_endpoint_whose_password_resembles_a_port_is_refused():
    with pytest.raises(UserError, match="with no password"):
        Client("http://127.0.0.1:9/hunter2@host")


@pytest.mark.parametrize("uri", [URI, URI.replace("s3", "S3"), URI.replace("s3", "https")])
@pytest.mark.parametrize(
    "command",
    [
        "inspect {}",
        "convert {} records",
        "predict {} image.jpg",
        "report --output {}",
        "export triton {} models",
        "export kserve {} - --resources {resources}",
        "export kserve pvc://models - --image {} --resources {resources}",
    ],
)
def test_no_command_prints_the_credentials_of_a_uri(command, uri):
    result = pipefit(*(word.format(uri, resources=REPOSITORY / "pipeline/resources.yaml") for word in command.split()))
    assert result.exit_code and isinstance(result.exception, SystemExit)
    assert result.output and "hunter2" not in result.output and "wJalr" not in result.output


def test_beam_arguments_are_logged_and_quoted_without_secrets(caplog):
    read_options(["--hub_token=hunter2", "--db_password", "hunter2"])
    assert "--hub_token" in caplog.text
    with pytest.raises(UserError, match="direct_num_workers=many") as error:
        read_options(["--aws_session_token", "hunter2", "--direct_num_workers=many"])
    assert "hunter2" not in caplog.text + str(error.value)


def test_a_local_run_stores_no_secret_from_a_property_or_an_exception(tmp_path):
    project = Project(tmp_path)
    statuses = project.run(train=f"raise OSError('cannot open {URI} with api_key=hunter2')")
    assert statuses["Train"] == "failed" and "cannot open s3://[hidden]@bucket/data" in project.summary["error"]
    files = [tmp_path / "summary.json", *(path for path in project.output.rglob("*") if path.is_file())]
    assert {".db", ".json", ".log"} <= {path.suffix for path in files}
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []
    assert "hunter2" not in project.printed
