import socket
import subprocess
import sys

import pytest

from pipefit.errors import UserError
from pipefit.kubeflow.command import client as client_module
from pipefit.kubeflow.command import login as login_module
from pipefit.kubeflow.command.client import Client
from pipefit.kubeflow.command.login import Login
from tests.kubeflow.command.helpers import package


@pytest.fixture(autouse=True)
def outside_a_pod(monkeypatch, tmp_path):
    monkeypatch.setattr(client_module, "OWN_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setattr(login_module, "MOUNTED_TOKEN", tmp_path / "token")
    for name in (login_module.TOKEN, login_module.COOKIE, login_module.TOKEN_FILE, client_module.ENDPOINT):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("localhost:8080", "http://localhost:8080"),
        (" http://127.0.0.1:8080/\n", "http://127.0.0.1:8080"),
        ("kubeflow.example.com/pipeline/", "https://kubeflow.example.com/pipeline"),
        ("https://kubeflow.example.com/_/pipeline/?ns=a#/runs", "https://kubeflow.example.com/pipeline"),
        ("http://[::1]:8888/apis/v2beta1", "http://[::1]:8888"),
    ],
)
def test_endpoint_as_people_type_it(typed, meant):
    assert Client(typed).endpoint == meant


@pytest.mark.parametrize("typed", ["", "ftp://host", "http://", "host:port", "https://me:hunter2@host", "http://[x"])
def test_unusable_endpoint(typed):
    with pytest.raises(UserError, match="endpoint") as refusal:
        Client(typed)
    assert "hunter2" not in str(refusal.value)


def test_listing_follows_pages(kubeflow):
    names = [f"p{number}" for number in range(401)]
    for name in names:
        kubeflow.upload_pipeline(package(with_platform=False), name)
    assert [each["name"] for each in Client(kubeflow.endpoint + "/pipeline").pipelines()] == names
    assert kubeflow.calls.count("list_pipelines") == 3


def test_a_name_stays_text_in_a_path_and_in_a_filter(kubeflow):
    name = 'a/b?c#d "e" é'
    kubeflow.upload_pipeline(package(), name)
    kubeflow.create_experiment({"display_name": "other"})
    kubeflow.create_experiment({"display_name": name})
    client = Client(kubeflow.endpoint)
    assert client.find_pipeline(name)["name"] == client.find_experiment(name)["display_name"] == name


@pytest.mark.parametrize("run_id", ["", "..", " "])
def test_an_empty_id_is_not_sent(kubeflow, run_id):
    with pytest.raises(UserError, match="not a name or an id"):
        Client(kubeflow.endpoint).delete_run(run_id)


def test_the_test_server_refuses_what_the_api_lacks(kubeflow):
    client = Client(kubeflow.endpoint)
    with pytest.raises(UserError, match="takes no"):
        client.call("GET", "pipelines", pagesize=1)
    with pytest.raises(UserError, match=r"runtime_config has the unknown field root"):
        client.call("POST", "runs", body={"runtime_config": {"root": "gs://a"}})


def test_inside_a_pod_the_token_and_namespace_are_found_and_the_token_is_read_again(shared_kubeflow, tmp_path):
    shared_kubeflow.upload_pipeline(package(), "mine", "team-a")
    shared_kubeflow.upload_pipeline(package(), "theirs", "team-b")
    (tmp_path / "namespace").write_text("team-a")
    (tmp_path / "token").write_text("expired")
    client = Client(shared_kubeflow.endpoint)
    with pytest.raises(UserError, match=r"refused the login .* audience pipelines.kubeflow.org"):
        list(client.pipelines())
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret-of-a\r\n")
    assert [each["name"] for each in client.pipelines()] == ["mine"]


def test_iap_token_is_sent(shared_kubeflow, monkeypatch):
    monkeypatch.setattr("google.oauth2.id_token.fetch_id_token", lambda request, audience: f"secret-of-{audience}")
    shared_kubeflow.upload_pipeline(package(), "mine", "team-a")
    assert Client(shared_kubeflow.endpoint, "team-a", Login.through_iap("a")).find_pipeline("mine")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((302, {"Location": "/dex/auth?state=hunter2"}, ""), "refused the login"),
        ((403, {}, "RBAC: access denied"), "refused the login"),
        ((301, {"Location": "/elsewhere"}, ""), "has moved"),
        ((200, {"Content-Type": "text/html"}, "<html>\nDashboard"), "ends in /pipeline"),
        ((404, {}, "404 page not found"), "ends in /pipeline"),
        ((502, {"Content-Type": "text/html"}, "<html>\n"), "HTTP 502: Bad Gateway"),
        ((500, {}, "cannot parse\nAuthorization: Bearer hunter2"), r"cannot parse Authorization: Bearer \[hidden\]"),
    ],
)
def test_what_a_gateway_answers_becomes_one_line_with_no_secret(kubeflow, reply, message):
    kubeflow.instead = reply
    with pytest.raises(UserError, match=message) as refusal:
        Client(kubeflow.endpoint, login=Login(token="hunter2")).find_pipeline("a")
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("login", [Login(token="hunter2\nx"), Login(cookie="a=hunter2\u2026"), Login(cookie="hunter2")])
def test_a_damaged_secret_is_not_quoted(kubeflow, login):
    with pytest.raises(UserError, match=r"Copy it again|cookie's name") as refusal:
        Client(kubeflow.endpoint, login=login).find_pipeline("a")
    assert "hunter2" not in f"{refusal.value} {login!r}"


def test_https_to_a_plain_server(kubeflow):
    with pytest.raises(UserError, match="TLS failed"):
        Client(kubeflow.endpoint.replace("http", "https")).find_pipeline("a")


def test_a_silent_server(monkeypatch):
    monkeypatch.setattr(client_module, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UserError, match="did not answer in time"):
        Client(f"127.0.0.1:{silent.getsockname()[1]}").find_pipeline("a")


def test_the_client_loads_nothing_heavy():
    code = "import sys, pipefit.kubeflow.command.client; print(*{'tfx', 'tensorflow', 'kfp'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
