"""An InferenceService that runs `pipefit serve` with the `serving` entry of the resources file."""

import io
import re
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from pipefit import TELEMETRY_OPT_OUTS
from pipefit.errors import UserError
from pipefit.redaction import contains_secret
from pipefit.resources import StepResources, exact_size, format_cpu
from pipefit.storage import PROTOCOLS, scheme_of

MOUNT = "/mnt/models"  # Where KServe puts what STORAGE_URI names.
LOAD_SECONDS = 600
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_OBJECT_NAME = rf"{_LABEL}(\.{_LABEL})*"
_SERVICE_NAME = r"[a-z]([-a-z0-9]{0,45}[a-z0-9])?"  # KServe and Knative add "-predictor-00001", within 63 characters.


@dataclass(frozen=True)
class Service:
    name: str
    image: str
    model: str  # As the cluster finds it.
    needs: StepResources
    namespace: str | None = None
    service_account: str | None = None
    secret: str | None = None
    pull_secret: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(_SERVICE_NAME, self.name):
            raise UserError(
                f"KServe does not take the name '{self.name}'. "
                "Use up to 47 small letters, digits and '-', with a letter first and no '-' last."
            )
        for option in ("namespace", "service_account", "secret", "pull_secret"):
            given = getattr(self, option)
            if given and not re.fullmatch(_LABEL if option == "namespace" else _OBJECT_NAME, given):
                flag = option.replace("_", "-")  # What was given is not repeated: it may be a key, pasted by mistake.
                raise UserError(f"--{flag} takes a name in Kubernetes: small letters, digits and '-'.")
        if re.search(r"@(?!sha256:)", self.image):
            raise UserError("--image takes an image name without credentials. Name their secret with --pull-secret.")
        self._check_model()

    def _check_model(self) -> None:
        scheme = scheme_of(self.model)
        is_valid = scheme in ("pvc", *PROTOCOLS) and re.match(r"\w+://[\w.-]+(/|$)", self.model)
        if not is_valid or contains_secret(self.model):
            raise UserError(
                "The cluster cannot read the model at that address. Give pvc://CLAIM/FOLDER, or BUCKET/FOLDER after "
                "gs://, s3:// or minio://. Credentials belong in the secret that --secret names."
            )
        if scheme == "minio" and not self.secret:
            raise UserError(
                "A minio:// address needs --secret, naming a secret with the keys MINIO_ENDPOINT_URL, "
                "MINIO_ACCESS_KEY and MINIO_SECRET_KEY."
            )


def server_pod(needs: StepResources, **container: Any) -> dict[str, Any]:
    """The server's part of a pod's spec. `container` takes its further fields."""
    # KServe fills a missing CPU limit with 1, and Kubernetes refuses a request above its limit.
    amounts = {"cpu": format_cpu(needs.cpu_millis), "memory": exact_size(needs.memory_bytes)}
    if needs.gpu:
        amounts[needs.gpu_type] = str(needs.gpu)
    if needs.scratch_bytes:
        amounts["ephemeral-storage"] = exact_size(needs.scratch_bytes)
    server = {"name": "kserve-container", **container, "resources": {"requests": amounts, "limits": dict(amounts)}}
    pod = {"containers": [server], **needs.placement()}
    if needs.shared_memory_bytes:
        memory = {"medium": "Memory", "sizeLimit": exact_size(needs.shared_memory_bytes)}
        pod["volumes"] = [{"name": "shared-memory", "emptyDir": memory}]
        server["volumeMounts"] = [{"name": "shared-memory", "mountPath": "/dev/shm"}]
    return pod


def inference_service(service: Service) -> dict[str, Any]:
    from pipefit.serving.wire import LIVE_PATH, METRICS_PATH, PORT, READY_PATH  # `plan` does without its NumPy.

    def probe(path: str, period: int, failures: int) -> dict[str, Any]:
        timing = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
        return {"httpGet": {"path": path, "port": PORT}, **timing}

    # The server reads a bucket itself. KServe's initializer would copy every version, and never see a new one.
    is_mounted = scheme_of(service.model) == "pvc"
    model = MOUNT if is_mounted else service.model.replace("$", "$$")  # Kubernetes expands $(NAME) in arguments.
    variables = {"PROTOCOL": "v2"} | ({"STORAGE_URI": service.model} if is_mounted else {})
    variables |= TELEMETRY_OPT_OUTS  # The image may have been built with an earlier pipefit.
    pod = server_pod(
        service.needs,
        image=service.image,
        args=["serve", model, "--host", "0.0.0.0", "--port", str(PORT), "--name", service.name],
        env=[{"name": name, "value": value} for name, value in variables.items()],
        **({"envFrom": [{"secretRef": {"name": service.secret}}]} if service.secret else {}),
        ports=[{"containerPort": PORT, "protocol": "TCP"}],
        startupProbe=probe(READY_PATH, period=5, failures=LOAD_SECONDS // 5),
        readinessProbe=probe(READY_PATH, period=5, failures=3),
        livenessProbe=probe(LIVE_PATH, period=10, failures=6),
    )
    if service.service_account:
        pod["serviceAccountName"] = service.service_account
    if service.pull_secret:
        pod["imagePullSecrets"] = [{"name": service.pull_secret}]
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": service.name,
            **({"namespace": service.namespace} if service.namespace else {}),
            "annotations": {"prometheus.kserve.io/port": str(PORT), "prometheus.kserve.io/path": METRICS_PATH},
        },
        "spec": {"predictor": pod},
    }


def as_yaml(manifest: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.dump(_quoted(manifest), text)
    return text.getvalue()


def _quoted(value: Any) -> Any:
    """kubectl reads YAML 1.1, in which a label such as `on`, `y` or `1_0` is not text."""
    if isinstance(value, dict):
        return {_quoted(key): _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    is_unclear = isinstance(value, str) and re.fullmatch(r"[-+.\d].*|y|n|yes|no|on|off", value, re.IGNORECASE)
    return DoubleQuotedScalarString(value) if is_unclear else value
