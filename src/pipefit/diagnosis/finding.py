"""One thing that happened to a pod."""

from dataclasses import dataclass

from pipefit.cluster.fit import Fit


@dataclass(frozen=True)
class Finding:
    happened: str
    advice: str = ""
    field: str | None = None  # The key of the resources file to change, if the pod is one of our steps.
    fit: Fit | None = None
    quoted: str = ""  # Kubernetes' or the log's own words.
