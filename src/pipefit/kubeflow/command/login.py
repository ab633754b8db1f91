"""Who we are to Kubeflow. A secret goes into a header and nowhere else."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from requests import PreparedRequest

from pipefit.errors import UserError
from pipefit.redaction import REDACTED

TOKEN = "PIPEFIT_KUBEFLOW_TOKEN"
COOKIE = "PIPEFIT_KUBEFLOW_COOKIE"
TOKEN_FILE = "KF_PIPELINES_SA_TOKEN_PATH"
MOUNTED_TOKEN = Path("/var/run/secrets/kubeflow/pipelines/token")


@dataclass(frozen=True)
class Login:
    """A bearer token, a file that holds one, or a session cookie as `name=value`. With none, we are anonymous."""

    token: str | None = field(default=None, repr=False)
    token_file: Path | None = None
    cookie: str | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> "Login":
        token, cookie = os.environ.get(TOKEN), os.environ.get(COOKIE)
        if token or cookie:
            return cls(token=token, cookie=cookie)
        if named := os.environ.get(TOKEN_FILE):
            return cls(token_file=Path(named).expanduser())
        return cls(token_file=MOUNTED_TOKEN if MOUNTED_TOKEN.exists() else None)

    @classmethod
    def through_iap(cls, client_id: str) -> "Login":
        """For Google's Identity-Aware Proxy, as the service account of the default Google credentials."""
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request
        from google.oauth2 import id_token

        try:
            return cls(token=id_token.fetch_id_token(Request(), client_id))
        except GoogleAuthError as error:
            raise UserError(
                f"Google gave no token for --iap-client-id ({type(error).__name__}). "
                f"Point GOOGLE_APPLICATION_CREDENTIALS at a service account's key, or set {TOKEN}."
            ) from None

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        if token := self.token or self._read_token():
            request.headers["Authorization"] = "Bearer " + _checked(token, "token").removeprefix("Bearer ")
        if self.cookie:
            if "=" not in self.cookie:
                raise UserError(f"{COOKIE} needs the cookie's name too, as in oauth2_proxy_kubeflow=VALUE.")
            request.headers["Cookie"] = _checked(self.cookie, "cookie")
        return request

    def remedy(self) -> str:
        if self.token_file:
            return f"The token in {self.token_file} must be current and have the audience pipelines.kubeflow.org."
        if self.token or self.cookie:
            return f"Renew {TOKEN if self.token else COOKIE}: it is wrong or has expired."
        return f"Set {TOKEN}, {TOKEN_FILE} or {COOKIE}."

    def redact(self, text: str) -> str:
        """Some gateways quote the request's headers in their errors."""
        cookies = [part.partition("=")[2] for part in (self.cookie or "").split(";")]
        for secret in (self.token or self._read_token(), *cookies):
            if secret := secret.strip().removeprefix("Bearer "):
                text = text.replace(secret, REDACTED)
        return text

    def _read_token(self) -> str:
        """Read for each request, because Kubernetes replaces the file before the token expires."""
        try:
            return self.token_file.read_text(encoding="utf-8-sig", errors="replace") if self.token_file else ""
        except OSError as error:
            raise UserError(f"Cannot read {self.token_file}: {error.strerror}. Check {TOKEN_FILE}.") from None


def _checked(secret: str, kind: str) -> str:
    """The HTTP library would refuse these too, and quote the secret as it did so."""
    secret = secret.strip()
    if not (secret.isascii() and secret.isprintable()):
        raise UserError(f"The Kubeflow {kind} holds a line break or a character outside ASCII. Copy it again.")
    return secret
