"""A Kubeflow Pipelines API server on loopback, which holds everything in memory and starts no run.

Requests and replies are checked against the API (see api.py). The rules and the status codes are those of backend 2.17.

    with serving(users={"token-or-cookie": "namespace"}) as kubeflow:
        Client(kubeflow.endpoint, ...)
"""

import base64
import email.parser
import email.policy
import itertools
import json
import re
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import yaml

from tests.kubeflow.command import api

PARAMETER_TYPES = {
    "STRING": (str,),
    "NUMBER_INTEGER": (int, float),
    "NUMBER_DOUBLE": (int, float),
    "BOOLEAN": (bool,),
    "LIST": (list,),
    "STRUCT": (dict,),
}
# The API server has these, and its generated client does not.
OTHER_ROUTES = {
    r"/apis/v1beta1/runs/([^/:]+)": "get_run_v1",
    r"/apis/v2beta1/runs/([^/]+)/nodes/([^/]+)/artifacts/([^/]+):read": "read_artifact",
}


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Kubeflow:
    """Each public method is the API call of that name. Tests may call them, and edit the tables, to set a scene."""

    def __init__(self, users=None):
        self.users = users  # A token or a cookie's value, to its namespace. None is a single-user server.
        self.pipelines, self.versions, self.experiments, self.runs = {}, {}, {}, {}
        self.workflows, self.archived_logs = {}, {}  # By run id, and by Argo's node id.
        self.endpoint = None
        self.calls = []
        self.instead = None  # A (status, headers, text) to give to every request, as a gateway might.
        self.caller = None
        self._seconds = itertools.count()

    def get_healthz(self):
        return {"multi_user": self.users is not None}

    def upload_pipeline(self, package, name, namespace=""):
        namespace = self._allow(namespace)
        if any((each["name"], each["namespace"]) == (name, namespace) for each in self.pipelines.values()):
            raise Refusal(409, "Failed to create a pipeline and a pipeline version")
        _spec(package)
        pipeline = self._add(self.pipelines, "pipeline_id", name=name, display_name=name, namespace=namespace)
        self.upload_pipeline_version(package, name, pipeline["pipeline_id"])
        return pipeline

    def upload_pipeline_version(self, package, name, pipelineid):
        self._get(self.pipelines, pipelineid)
        if any((each["name"], each["pipeline_id"]) == (name, pipelineid) for each in self.versions.values()):
            raise Refusal(409, "Failed to create a pipeline version")
        fields = {"name": name, "display_name": name, "pipeline_id": pipelineid, "pipeline_spec": _spec(package)}
        return self._add(self.versions, "pipeline_version_id", **fields)

    def get_pipeline_by_name(self, name, namespace=""):
        namespace = self._allow(namespace)
        for pipeline in self.pipelines.values():
            if pipeline["name"] == name and namespace in ("", pipeline["namespace"]):
                return pipeline
        raise Refusal(404, f"Namespace/Pipeline {namespace}/{name} not found")

    def list_pipelines(self, namespace="", **paging):
        return _page("pipelines", self.pipelines, {"namespace": self._allow(namespace)}, **paging)

    def list_pipeline_versions(self, pipeline_id, **paging):
        self._get(self.pipelines, pipeline_id)
        return _page("pipeline_versions", self.versions, {"pipeline_id": pipeline_id}, **paging)

    def get_pipeline_version(self, pipeline_id, version_id):
        self._get(self.pipelines, pipeline_id)
        return self._get(self.versions, version_id)

    def delete_pipeline(self, pipeline_id, cascade="false"):
        self._get(self.pipelines, pipeline_id)
        others = {key: each for key, each in self.versions.items() if each["pipeline_id"] != pipeline_id}
        if cascade != "true" and others != self.versions:
            raise Refusal(400, "it has existing pipeline versions. Set cascade=true to delete all versions")
        self.versions = others
        del self.pipelines[pipeline_id]
        return {}

    def list_experiments(self, namespace="", **paging):
        return _page("experiments", self.experiments, {"namespace": self._allow(namespace, required=True)}, **paging)

    def create_experiment(self, body):
        namespace = self._allow(body.get("namespace", ""), required=True)
        if _page("found", self.experiments, {"namespace": namespace, "display_name": body["display_name"]}):
            raise Refusal(409, f"The name {body['display_name']} already exists")
        return self._add(self.experiments, "experiment_id", display_name=body["display_name"], namespace=namespace)

    def create_run(self, body):
        self._get(self.experiments, body["experiment_id"])
        spec = self._get(self.versions, body["pipeline_version_reference"]["pipeline_version_id"])["pipeline_spec"]
        declared = spec.get("pipeline_spec", spec)["root"].get("inputDefinitions", {}).get("parameters", {})
        for name, value in body.get("runtime_config", {}).get("parameters", {}).items():
            if name not in declared or type(value) not in PARAMETER_TYPES[declared[name]["parameterType"]]:
                raise Refusal(400, f"input parameter {name} is unknown, or of the wrong type")
        return self._add(self.runs, "run_id", state="PENDING", **body)

    def list_runs(self, experiment_id="", namespace="", **paging):
        if not experiment_id:
            namespace = self._allow(namespace, required=True)
            homes = {key for key, each in self.experiments.items() if each["namespace"] == namespace}
            return _page(
                "runs", {key: run for key, run in self.runs.items() if run["experiment_id"] in homes}, {}, **paging
            )
        self._get(self.experiments, experiment_id)
        return _page("runs", self.runs, {"experiment_id": experiment_id}, **paging)

    def get_run(self, run_id):
        run = self._get(self.runs, run_id)
        self._get(self.experiments, run["experiment_id"])
        return run

    def get_run_v1(self, run_id):
        self.get_run(run_id)
        started = {"workflow_manifest": json.dumps(self.workflows[run_id])} if run_id in self.workflows else {}
        return {"run": {"id": run_id}, "pipeline_runtime": started}

    def read_artifact(self, run_id, node_id, name):
        self.get_run(run_id)
        if name != "main-logs" or node_id not in self.archived_logs:
            raise Refusal(404, "artifact not found")
        return {"data": base64.b64encode(self.archived_logs[node_id].encode()).decode()}

    def terminate_run(self, run_id):
        if self.get_run(run_id)["state"] not in ("PENDING", "RUNNING", "PAUSED"):
            raise Refusal(400, f"Failed to terminate a run {run_id}. Row not found")
        self.runs[run_id]["state"] = "CANCELING"
        return {}

    def delete_run(self, run_id):
        del self.runs[self.get_run(run_id)["run_id"]]
        return {}

    def _add(self, table, id_field, **fields):
        created = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self._seconds))
        row = {id_field: str(uuid.uuid4()), "created_at": f"{created:%Y-%m-%dT%H:%M:%SZ}", **fields}
        table[row[id_field]] = row
        return row

    def _get(self, table, identity):
        if identity not in table:
            raise Refusal(404, f"{identity} not found")
        self._allow(table[identity].get("namespace", ""))
        return table[identity]

    def _allow(self, namespace, required=False):
        if self.users is None:
            return ""
        if required and not namespace:
            raise Refusal(400, "namespace cannot be empty in multi-user mode")
        if namespace and self.caller is not None:
            if self.caller not in self.users:
                raise Refusal(401, "Unauthenticated: there is no user identity header")
            if self.users[self.caller] != namespace:
                raise Refusal(403, f"User is not authorized to access namespace {namespace}")
        return namespace


def _spec(package):
    spec, *platform = yaml.safe_load_all(package)
    if spec.get("schemaVersion") != "2.1.0" or not spec.get("pipelineInfo", {}).get("name") or "root" not in spec:
        raise Refusal(400, "invalid v2 pipeline spec")
    return {"pipeline_spec": spec, "platform_spec": platform[0]} if platform else spec


def _page(key, table, wanted, page_size=20, page_token=0, sort_by="created_at", filter="{}"):
    api.check(conditions := json.loads(filter), "V2beta1Filter", "filter")
    for condition in conditions.get("predicates", []):
        assert condition["operation"] == "EQUALS", "only EQUALS is implemented here"
        wanted[condition["key"]] = condition["string_value"]
    field, _, order = sort_by.partition(" ")
    rows = [row for row in table.values() if all(row[name] == value for name, value in wanted.items())]
    rows.sort(key=lambda row: row[field], reverse=order == "desc")
    end = int(page_token) + min(int(page_size), 200)
    page = {key: rows[int(page_token) : end], "total_size": len(rows), "next_page_token": rows[end:] and str(end)}
    return {name: value for name, value in page.items() if value}  # Kubeflow leaves out whatever is empty.


class _Requests(BaseHTTPRequestHandler):
    def answer(self):
        kubeflow = self.server.kubeflow
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bearer = self.headers.get("Authorization", "").partition("Bearer ")[2]
        kubeflow.caller = bearer or self.headers.get("Cookie", "").partition("=")[2]
        as_json = {"Content-Type": "application/json"}
        try:
            status, headers, text = kubeflow.instead or (200, as_json, json.dumps(self.dispatch(kubeflow, content)))
        except (Refusal, ValueError) as error:
            status, headers, text = getattr(error, "status", 400), as_json, json.dumps({"message": str(error)})
        kubeflow.caller = None
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_DELETE = answer

    def dispatch(self, kubeflow, content):
        url = urlsplit(self.path)
        path = url.path.removeprefix("/pipeline")  # As behind the dashboard.
        for pattern, name in OTHER_ROUTES.items():
            if self.command == "GET" and (found := re.fullmatch(pattern, path)):
                return getattr(kubeflow, name)(*map(unquote, found.groups()))
        matching = [route for route in api.routes() if route.method == self.command and route.path.fullmatch(path)]
        if not matching:
            raise Refusal(404, "Not Found")
        route = matching[0]
        arguments = dict(parse_qsl(url.query, keep_blank_values=True))
        if unknown := arguments.keys() - route.query:
            raise Refusal(400, f"{route.name} takes no {unknown}")
        if route.body:
            arguments["body"] = json.loads(content)
            api.check(arguments["body"], route.body)
        if route.name.startswith("upload"):
            arguments["package"] = self.uploaded(content)
        kubeflow.calls.append(route.name)
        reply = getattr(kubeflow, route.name)(*map(unquote, route.path.fullmatch(path).groups()), **arguments)
        api.check(reply, route.reply, "reply")
        return reply

    def uploaded(self, content):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        for part in email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + content).iter_parts():
            if part.get_param("name", header="Content-Disposition") == "uploadfile":
                assert part.get_filename().endswith((".yaml", ".yml"))
                return part.get_payload(decode=True)
        raise Refusal(400, "Failed to read pipeline from file")

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(users=None):
    with HTTPServer(("127.0.0.1", 0), _Requests) as server:
        server.kubeflow = Kubeflow(users)
        server.kubeflow.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.kubeflow
        finally:
            server.shutdown()
