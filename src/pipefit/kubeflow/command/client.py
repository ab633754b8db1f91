"""Kubeflow Pipelines' REST API (v2beta1). Replies are the API's own JSON, as dictionaries."""

import base64
import gzip
import json
import os
import textwrap
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from pipefit.errors import UserError
from pipefit.kubeflow.command.login import Login

Json = dict[str, Any]

ENDPOINT = "KF_PIPELINES_ENDPOINT"
OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
LARGEST_PAGE = 200
TIMEOUT_SECONDS = (10, 120)  # To connect, and to answer.


class NotFound(UserError):
    """Kubeflow has no such pipeline, experiment or run."""


class Unreachable(UserError):
    """Kubeflow, or the way to it, is down, and may come back."""


class Client:
    def __init__(self, endpoint: str | None = None, namespace: str | None = None, login: Login | None = None) -> None:
        """`namespace` counts on a multi-user cluster only. `login` is read from the environment if not given."""
        self.endpoint = _base_url(endpoint or os.environ.get(ENDPOINT, ""))
        self._namespace = namespace
        self._login = login or Login.from_environment()

    @cached_property
    def multi_user(self) -> bool:
        """The first thing asked of a server, so it also tells a wrong endpoint from a missing pipeline."""
        try:
            return bool(self._send("GET", "healthz").get("multi_user"))
        except NotFound:
            raise self._not_the_api() from None

    @cached_property
    def namespace(self) -> str | None:
        if not self.multi_user:
            return None
        if self._namespace:
            return self._namespace
        if OWN_NAMESPACE.exists():
            return OWN_NAMESPACE.read_text().strip()
        raise UserError(f"Kubeflow at {self.endpoint} has many users. Name your own profile with --namespace.")

    def pipelines(self) -> Iterator[Json]:
        return self.pages("pipelines", "pipelines", namespace=self.namespace)

    def find_pipeline(self, name: str) -> Json | None:
        try:
            return self.call("GET", f"pipelines/names/{_part(name)}", namespace=self.namespace)
        except NotFound:
            return None

    def upload_pipeline(self, name: str, package: Path) -> Json:
        return self.call("POST", "pipelines/upload", package=package, name=name, namespace=self.namespace)

    def upload_version(self, pipeline: Json, package: Path) -> Json:
        name = f"{pipeline['name']}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
        identity = pipeline["pipeline_id"]
        return self.call("POST", "pipelines/upload_version", package=package, name=name, pipelineid=identity)

    def newest_version(self, pipeline: Json) -> Json:
        path = f"pipelines/{pipeline['pipeline_id']}/versions"
        versions = self.call("GET", path, sort_by="created_at desc", page_size=1).get("pipeline_versions")
        if not versions:
            raise NotFound(f"Pipeline {pipeline['name']} has no version. Add one with `tfx pipeline update`.")
        return self.version(versions[0])  # A listing may leave out the spec.

    def version(self, reference: Json) -> Json:
        return self.call("GET", f"pipelines/{reference['pipeline_id']}/versions/{reference['pipeline_version_id']}")

    def delete_pipeline(self, pipeline: Json) -> None:
        self.call("DELETE", f"pipelines/{pipeline['pipeline_id']}", cascade="true")

    def find_experiment(self, name: str) -> Json | None:
        named = json.dumps({"predicates": [{"key": "display_name", "operation": "EQUALS", "string_value": name}]})
        return next(self.pages("experiments", "experiments", namespace=self.namespace, filter=named), None)

    def create_run(self, name: str, version: Json, parameters: Mapping[str, Any], root: str | None) -> Json:
        """The run goes into the experiment called `name`, which is made if need be."""
        experiment = self.find_experiment(name) or self.call(
            "POST", "experiments", body={"display_name": name, "namespace": self.namespace or ""}
        )
        run = {
            "display_name": name,
            "experiment_id": experiment["experiment_id"],
            "pipeline_version_reference": {key: version[key] for key in ("pipeline_id", "pipeline_version_id")},
            "runtime_config": {"parameters": dict(parameters), "pipeline_root": root or ""},
        }
        return self.call("POST", "runs", body=run)

    def runs(self, experiment: Json) -> Iterator[Json]:
        """Newest first."""
        identity = experiment["experiment_id"]
        return self.pages("runs", "runs", namespace=self.namespace, experiment_id=identity, sort_by="created_at desc")

    def run(self, run_id: str) -> Json:
        try:
            return self.call("GET", f"runs/{_part(run_id)}")
        except NotFound:
            raise NotFound(f"There is no run {run_id} at {self.endpoint}. `tfx run list` shows the ids.") from None

    def runs_of(self, pipeline: Json) -> Iterator[Json]:
        """Newest first, in whichever experiment."""
        for run in self.pages("runs", "runs", namespace=self.namespace, sort_by="created_at desc"):
            if run.get("pipeline_version_reference", {}).get("pipeline_id") == pipeline["pipeline_id"]:
                yield run

    def workflow(self, run_id: str) -> Json:
        """A run's Argo workflow, which only the older API serves. Empty until the run has started."""
        detail = self._send("GET", f"runs/{_part(run_id)}", version="v1beta1")
        workflow = json.loads(detail.get("pipeline_runtime", {}).get("workflow_manifest") or "{}")
        if packed := workflow.get("status", {}).get("compressedNodes"):  # As Argo keeps a workflow of over 1 MiB.
            workflow["status"]["nodes"] = json.loads(gzip.decompress(base64.b64decode(packed)))
        return workflow

    def pod_log(self, run_id: str, node_id: str) -> str:
        """As Argo archived it when the pod ended. `node_id` is from the run's `workflow`."""
        log = self.call("GET", f"runs/{_part(run_id)}/nodes/{_part(node_id)}/artifacts/main-logs:read")
        return base64.b64decode(log.get("data", "")).decode(errors="replace")

    def terminate_run(self, run_id: str) -> None:
        self.call("POST", f"runs/{_part(run_id)}:terminate")

    def delete_run(self, run_id: str) -> None:
        self.call("DELETE", f"runs/{_part(run_id)}")

    def link(self, page: str, identity: str) -> str:
        """The address in Kubeflow's UI of one of "pipelines" or "runs"."""
        return f"{self.endpoint}/#/{page}/details/{identity}"

    def pages(self, path: str, key: str, **query: Any) -> Iterator[Json]:
        """Every item under `key` of a listing, fetched a page at a time."""
        token = None
        while True:
            page = self.call("GET", path, page_size=LARGEST_PAGE, page_token=token, **query)
            yield from page.get(key) or ()
            if not (token := page.get("next_page_token")):
                return

    def call(self, method: str, path: str, body: Json | None = None, package: Path | None = None, **query: Any) -> Json:
        """Any call under /apis/v2beta1. A query value of None is left out."""
        _ = self.multi_user
        files = {"uploadfile": ("pipeline.yaml", package.read_bytes())} if package else None
        return self._send(method, path, json=body, files=files, params=query)

    def _send(self, method: str, path: str, version: str = "v2beta1", **content: Any) -> Json:
        url = f"{self.endpoint}/apis/{version}/{path}"
        try:
            # A redirect leads to a login page, perhaps on another host, which must not be given the secret.
            reply = requests.request(
                method, url, auth=self._login, allow_redirects=False, timeout=TIMEOUT_SECONDS, **content
            )
        except requests.RequestException as error:
            raise Unreachable(f"Cannot reach Kubeflow at {self.endpoint}: {_why_unreachable(error)}") from None
        try:
            answer = reply.json()
        except ValueError:
            answer = None
        if reply.status_code != 200:
            raise self._refusal(reply, answer if isinstance(answer, dict) else {})
        if not isinstance(answer, dict):
            raise self._not_the_api()
        return answer

    def _refusal(self, reply: requests.Response, answer: Json) -> UserError:
        status = reply.status_code
        is_page = "html" in reply.headers.get("Content-Type", "")
        said = answer.get("message") or answer.get("error_message") or (reply.reason if is_page else reply.text)
        said = textwrap.shorten(self._login.redact(str(said)), 600) or reply.reason
        if status in (301, 308):
            return UserError(f"Kubeflow at {self.endpoint} has moved (HTTP {status}). Check --endpoint, and https://.")
        if status == 401 or reply.is_redirect or (status == 403 and not answer):
            return UserError(f"Kubeflow at {self.endpoint} refused the login (HTTP {status}). {self._login.remedy()}")
        if status == 403:
            return UserError(f"Kubeflow at {self.endpoint} does not allow you this. Check --namespace. It said: {said}")
        kind = NotFound if status == 404 else Unreachable if status in (502, 503, 504) else UserError
        return kind(f"Kubeflow at {self.endpoint} answered HTTP {status}: {said}")

    def _not_the_api(self) -> UserError:
        return UserError(
            f"{self.endpoint} is not the API of Kubeflow Pipelines 2. "
            "Check --endpoint: behind the Kubeflow dashboard it ends in /pipeline."
        )


def _part(text: str) -> str:
    """One part of a path, whatever the text holds."""
    if not text.strip(". "):
        raise UserError(f"'{text}' is not a name or an id. If it came from a variable, check that it is set.")
    return quote(text, safe="")


def _base_url(endpoint: str) -> str:
    """Takes an address as typed, or as copied from the browser."""
    if not (endpoint := endpoint.strip()):
        raise UserError(f"Say where Kubeflow is, with --endpoint or {ENDPOINT}, such as http://localhost:8080.")
    try:
        url = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        valid = url.scheme in ("", "http", "https") and url.hostname and url.port != 0 and "@" not in endpoint
    except ValueError:
        valid = False
    if not valid:  # Not quoted, since it may hold a password.
        raise UserError("The endpoint should look like https://HOST/pipeline or http://HOST:PORT, with no password.")
    scheme = url.scheme or ("http" if url.hostname in ("localhost", "127.0.0.1", "::1") else "https")
    path = url.path.rstrip("/").removesuffix("/apis/v2beta1").replace("/_/pipeline", "/pipeline")
    return f"{scheme}://{url.netloc}{path}"


def _why_unreachable(error: BaseException) -> str:
    if isinstance(error, requests.Timeout):
        return "it did not answer in time. Check --endpoint and your network."
    if isinstance(error, requests.exceptions.SSLError):
        return "TLS failed. Use http:// if it has no TLS, or name its certificate authority in REQUESTS_CA_BUNDLE."
    while error.__context__:
        error = error.__context__
    cause = getattr(error, "strerror", None) or type(error).__name__
    return f"{cause}. Check --endpoint, and that any `kubectl port-forward` is still running."
