"""Every setting, with its default. PIPEFIT_<NAME> overrides one, because the `tfx` command passes no arguments."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pipefit.settings import BaseSettings, CommandLine

PROJECT = Path(__file__).resolve().parent.parent
KEPT_SCHEMA = PROJECT / "pipeline" / "schema.pbtxt"
SAMPLE = PROJECT / "data" / "sample"
PRETRAINED = "hf://timm/mobilenetv3_large_100.ra_in1k"


@dataclass(frozen=True)
class Settings(BaseSettings):
    pipeline_name: str = "pipefit-detector"

    data: str = str(SAMPLE)
    output: str = str(PROJECT / "output")
    serving_dir: str | None = None  # By default, `serving` inside `output`.
    schema: str | None = str(KEPT_SCHEMA) if KEPT_SCHEMA.exists() else None
    resources: str = str(PROJECT / "pipeline" / "resources.yaml")
    profile: str | None = None
    beam_args: CommandLine = ""  # As on a command line, for every Beam step.
    cache: bool = True
    until: str | None = None
    retry_memory_up_to: str | None = None

    # A keras-hub preset, a folder that holds one, or `none`. By default PRETRAINED, and none for the sample.
    backbone: str | None = None
    image_size: Annotated[int, Field(ge=32, multiple_of=32)] | None = None  # By default it follows the objects' size.
    batch_size: Annotated[int, Field(ge=1)] = 8
    train_steps: Annotated[int, Field(ge=1)] = 900
    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.004  # The schedule's peak.
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    min_map50: Annotated[float, Field(ge=0, le=1)] = 0.1  # A model that scores less is not pushed.

    image: str | None = None  # The container image, for Kubeflow.
    pull_secret: str | None = None  # The Kubernetes secret for a private registry.
    volume: str | None = None  # A PersistentVolumeClaim, which every pod mounts at /mnt/<its name>.
    s3_secret: str | None = None  # The Kubernetes secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    s3_endpoint: str | None = None  # For an S3 store that is not Amazon's.

    @property
    def chosen_backbone(self) -> str:
        return self.backbone or ("none" if Path(self.data).resolve() == SAMPLE.resolve() else PRETRAINED)
