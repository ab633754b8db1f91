import json
import shlex
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipefit.errors import UserError
from pipefit.redaction import contains_secret, redact_text, redact_uri, redact_value
from pipefit.settings import BaseSettings, CommandLine

SECRETS = st.text("abcXYZ0189/+=@:_-.!%", max_size=12).map(lambda text: f"{text}hunter2{text[::-1]}")
NAMES = st.sampled_from(["AWS_SECRET_ACCESS_KEY", "AccountKey", "HF_TOKEN", "password", "x-api-key", "DB_PASS"])
WRAPPERS = [
    lambda value: {"options": value},
    lambda value: ["first", value],
    json.dumps,
    lambda value: f"--environment_config={json.dumps(value)}",
    lambda value: value if not isinstance(value, str) else f"process_variables={value}",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(NAMES, SECRETS, st.data())
def test_a_secret_is_redacted_at_any_depth(name, secret, data):
    forms = [
        {name: secret},
        {"name": name, "value": secret},
        f"A=1;{name}={secret};B=2",
        [f"--{name}", secret],
        f"s3://AKIA:{secret}@bucket/data",
        f"postgres://me:x{secret}@db:5432/name",
        f"https://host/file?a=1&X-Amz-Signature={secret}",
    ]
    value = data.draw(st.sampled_from(forms))
    for wrap in data.draw(st.lists(st.sampled_from(WRAPPERS), max_size=4)):
        value = wrap(value)
    assert contains_secret(value)
    assert "hunter2" not in json.dumps(redact_value(value))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cannot read s3://KEY:a/b@c@bucket/x: denied", "Cannot read s3://[hidden]@bucket/x: denied"),
        ("/work/s3:/KEY:12/b@bucket", "/work/s3:/[hidden]@bucket"),
        ("https://ghp_0123456789abcdefghij@host/a.git", "https://[hidden]@host/a.git"),
        ("https://host/a?sv=1&sig=abc%3D&se=2", "https://host/a?sv=1&sig=[hidden]&se=2"),
        ("Authorization: Bearer abc def", "Authorization: [hidden] def"),
        ("{'api_key': 'a b', 'size': 1}", "{'api_key': '[hidden]', 'size': 1}"),
        ("--region eu --client_secret abc --x", "--region eu --client_secret [hidden] --x"),
        ("pad_token=x,HF_TOKEN=abc", "pad_token=x,HF_TOKEN=[hidden]"),
        ("a -----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY----- b", "a [hidden] b"),
    ],
)
def test_text_keeps_everything_but_the_secret(text, expected):
    assert redact_text(text) == redact_text(expected) == expected


@pytest.mark.parametrize(
    "value",
    [
        "gs://bucket/train@10",
        "s3://bucket/2027-01-01T10:00/me@example.com",
        "docker://registry:5000/image@sha256:00",
        "git+ssh://git@host/a.git",
        "http://[::1]:80/a@b",
        '{"endpoint":"http://host:80","owner":"me@example.com"}',
        "SyntaxError: unexpected token: x",
        "PATH=/a:/b:/c@d PWD=/home",
        ["--dataflow_kms_key=projects/a/keys/b", "--use_auth_token", "--region", "eu"],
        "--use_auth_token=true,x=1 HF_TOKEN=${HF_TOKEN}",
        {"pad_token": "PAD", "token": "<s>", "label_key": "label", "signature": "serving_default", "password": ""},
        {"image_pull_secret": "registry", "max_token": 5, "forward_pass": "fast"},
        {"feature_key": "resnet50embedding", "LABEL_KEY": "label2027version3", "FARE_KEY": "fare_2027"},
        {"key": "nvidia.com/gpu", "operator": "Exists", "tolerations": [{"key": "g4dn12xlarge"}]},
        {"GOOGLE_CREDENTIALS": "/var/secrets/key", "credentials": "google_default", "AWS_CREDENTIALS": "keys/a.json"},
        "process_variables=GOOGLE_APPLICATION_CREDENTIALS=key,SSH_PRIVATE_KEY=~/.ssh/id_ed25519",
        {"encryption_key": "projects/project123456/locations/eu/keyRings/a/cryptoKeys/b"},
        "--sse_key=arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab",
        "Invalid credentials: expired",
        float("nan"),
    ],
    ids=str,
)
def test_ordinary_values_are_not_secret(value):
    assert not contains_secret(value)


@pytest.mark.parametrize(
    ("name", "secret"),
    [
        ("KAGGLE_KEY", "dummyvalue123"),
        ("OPENAI_KEY", "sk-short"),
        ("GOOGLE_CREDENTIALS", "dummyvalue"),
        ("db_creds", "me:hunter2"),
        ("ACME_KEY", "dummyvalue123"),
        ("subscriptionKey", "1234abcd-12ab-34cd-56ef-1234567890ab"),
        ("GITHUB_PAT", "ghp_abcdefghijKLMNOPQRSTuvwxyz"),
        ("BASIC_AUTH", "bWU6aHVudGVyMg=="),
        ("key", "0123456789abcdef" * 2),
    ],
)
def test_a_key_or_credentials_value_is_redacted(name, secret):
    for value in (
        {name: secret},
        f"--environment_options=process_variables={name}={secret}",
        json.dumps({name: secret}),
    ):
        assert contains_secret(value)
        assert secret not in json.dumps(redact_value(value))


def test_the_value_of_a_secret_variable_is_found_under_any_name(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    monkeypatch.setenv("PIPEFIT_S3_SECRET", "detector-credentials")
    assert contains_secret({"login": "0123456789abcdef"}) and not contains_secret("detector-credentials")
    assert str(UserError("Invalid header 0123456789abcdef")) == "Invalid header [hidden]"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("a/@?: \"'\n#", max_size=6), st.sampled_from(["s3://key:{}@bucket", "key:{}@host", "gs://b?x={}"]))
def test_a_rejected_uri_shows_no_part_of_its_secret(separator, template):
    assert "hunter" not in redact_uri(template.format(f"hunter{separator}hunter"))


def test_an_invalid_setting_is_quoted_without_its_secret(monkeypatch):
    @dataclass(frozen=True)
    class Settings(BaseSettings):
        beam_args: CommandLine = ""

    monkeypatch.setenv("PIPEFIT_BEAM_ARGS", shlex.join(["--aws_session_token", "hunter2"]) + " --job_name='a")
    with pytest.raises(UserError, match=r"PIPEFIT_BEAM_ARGS is .*--job_name") as error:
        Settings.load()
    assert "hunter2" not in str(error.value)
