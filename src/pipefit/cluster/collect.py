"""Gets Kubernetes objects from saved JSON or from a live cluster. It only reads."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipefit.cluster.manifests import Manifest
from pipefit.errors import UserError

MAX_FILE_BYTES = 2 * 2**30
PAGE_ITEMS = 500
CONNECT_SECONDS, READ_SECONDS = 5, 60
AUTOSCALER_STATUS, ARGO_SETTINGS = "cluster-autoscaler-status", "workflow-controller-configmap"
KUBEFLOW_NAMESPACE = "kubeflow"
# Most of a large cluster's JSON, and of no use here.
_BULKY = frozenset({"managedFields", "env", "args", "command", "volumes", "volumeMounts", "images"})


def _parse(data: bytes) -> Any:
    def slim(mapping: dict[str, Any]) -> dict[str, Any]:
        for key in _BULKY.intersection(mapping):
            if isinstance(mapping[key], list):  # A label may have the same name.
                del mapping[key]
        return mapping

    return json.loads(data, object_hook=slim)


class Objects:
    """Kubernetes objects by kind, with what could not be read."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.unread: list[str] = []
        self._by_kind: dict[str, dict[Any, dict[str, Any]]] = {}

    def add(self, document: Any) -> None:
        """Takes one object, a List, or the API's own NodeList and the like, whose items name no kind."""
        if isinstance(document, list):
            document = {"items": document}
        items = document.get("items", [document]) or [] if isinstance(document, dict) else None
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise UserError(f"{self.origin} holds JSON, but no Kubernetes objects. Save it with `kubectl get -o json`.")
        for item in items:
            known = self._by_kind.setdefault(str(item.get("kind") or document.get("kind")).removesuffix("List"), {})
            about = item.get("metadata")
            # An object that is in two files must count once.
            named = isinstance(about, dict) and about.get("name")
            known[f"{about.get('namespace')}/{named}" if about and named else len(known)] = item

    def has(self, kind: str) -> bool:
        return bool(self._by_kind.get(kind))

    def each[Model: Manifest](self, kind: str, model: type[Model]) -> Iterator[Model]:
        for name, item in self._by_kind.get(kind, {}).items():
            try:
                yield model.model_validate(item)
            except ValidationError as error:
                problem = error.errors()[0]
                raise UserError(
                    f"{self.origin}: {kind} {str(name).removeprefix('None/')} cannot be read at "
                    f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
                    " Save it again with `kubectl get -o json`."
                ) from None


def read_saved(paths: Sequence[Path]) -> Objects:
    objects = Objects(", ".join(map(str, paths)))
    for path in paths:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise UserError(f"{path} is over 2 GiB. Leave the pods out of it, or read the live cluster.")
            objects.add(_parse(path.read_bytes()))
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not JSON: {error}. Save it again with `kubectl get ... -o json`.") from None
    return objects


class Unavailable(UserError):
    """The API server answered, and would not give this one thing."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class LiveCluster:
    """GET requests to the cluster of the current kubeconfig."""

    def __init__(self, context: str | None = None) -> None:
        from kubernetes import client, config  # Half a second, which saved files need not pay.

        settings = client.Configuration()
        settings.retries = 0
        kubeconfig = os.environ.get("KUBECONFIG") or "~/.kube/config"
        try:
            merged = config.kube_config.KubeConfigMerger(kubeconfig).config
            if merged is None:
                raise config.ConfigException("there is no such file")
            loader = config.kube_config.KubeConfigLoader(merged, active_context=context, config_base_path=None)
            loader.load_and_set(settings)
        except Exception as error:  # The loader lets YAML, file and credential errors through as they are.
            # Only its own messages are shown: a YAML error quotes the file, tokens included.
            cause = error if isinstance(error, config.ConfigException) else type(error).__name__
            raise UserError(
                f"Cannot use the kubeconfig {kubeconfig}: {str(cause).rstrip('.')}. "
                "Check that `kubectl get nodes` works, or give a file saved with `kubectl get -o json`."
            ) from None
        self.name: str = loader.current_context["name"]
        self._own_namespace: str | None = loader.current_context["context"].get("namespace")
        self._settings = settings
        # Only the connection is borrowed: `call_api` differs between the client that TFX pins and the latest.
        self._http = client.ApiClient(settings).rest_client.pool_manager

    def get(self, path: str, **query: Any) -> bytes:
        from urllib3 import Timeout
        from urllib3.exceptions import HTTPError

        where = f"the cluster {self.name} at {self._settings.host}"
        login = {each["key"]: each["value"] for each in self._settings.auth_settings().values()}
        timeout = Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS)
        try:
            answer = self._http.request("GET", self._settings.host + path, fields=query, headers=login, timeout=timeout)
        except HTTPError as error:
            cause = " ".join(str(getattr(error, "reason", error)).rpartition(": ")[2].split())
            raise UserError(f"Cannot reach {where}: {cause}. Check that `kubectl get nodes` works.") from None
        if answer.status == 401:
            raise UserError(f"The login was refused by {where}. Renew it until `kubectl get nodes` works.")
        if answer.status != 200:
            advice = "Ask for read access, or for a saved copy." if answer.status == 403 else "Check the kubeconfig."
            raise Unavailable(f"Cannot read {path} from {where}: {answer.reason}. {advice}", answer.status)
        return answer.data

    def fetch(self, objects: Objects, path: str, **query: Any) -> None:
        """Adds what is at `path`, page by page."""
        while True:
            try:
                page = _parse(self.get(path, limit=PAGE_ITEMS, **query))
            except ValueError:
                raise UserError(f"The cluster {self.name} answered {path} with no JSON. Check its address.") from None
            objects.add(page)
            query["continue"] = page.get("metadata", {}).get("continue")
            if not query["continue"]:
                return

    def try_fetch(self, objects: Objects, path: str, **query: Any) -> int | None:
        """Like `fetch`, for what we can do without. Gives the HTTP status if it is unavailable."""
        try:
            self.fetch(objects, path, **query)
        except Unavailable as error:
            return error.code
        return None

    def default_namespace(self) -> str:
        """The context's own; otherwise Kubeflow's, unless the cluster says that it has none."""
        if self._own_namespace:
            return self._own_namespace
        absent = self.try_fetch(Objects(self.name), f"/api/v1/namespaces/{KUBEFLOW_NAMESPACE}") == 404
        return "default" if absent else KUBEFLOW_NAMESPACE

    def fetch_cluster(self, objects: Objects, namespace: str) -> None:
        """Adds all that decides where a pod of `namespace` can run."""
        self.fetch(objects, "/api/v1/nodes")
        unfinished = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
        for kind, path, query in (
            ("pods", "/api/v1/pods", unfinished),
            ("DaemonSets", "/apis/apps/v1/daemonsets", {}),
            ("LimitRanges", f"/api/v1/namespaces/{namespace}/limitranges", {}),
            ("ResourceQuotas", f"/api/v1/namespaces/{namespace}/resourcequotas", {}),
        ):
            if self.try_fetch(objects, path, **query):
                objects.unread.append(kind)
        self.try_fetch(objects, f"/api/v1/namespaces/kube-system/configmaps/{AUTOSCALER_STATUS}")
        self.try_fetch(objects, f"/api/v1/namespaces/{KUBEFLOW_NAMESPACE}/configmaps/{ARGO_SETTINGS}")
