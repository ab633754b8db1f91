"""The push gate on an output directory that release 0.2.0 wrote, which has no push log and no training fingerprints."""

import json

import numpy as np

from pipefit.versions.publisher import open_publisher
from tests.release.helpers import DISCS_VERSION, run_command, unpack_release


def resolve_baseline(project):
    result = run_command(project, "python", "local_runner.py", "--until", "Baseline")
    assert result.returncode == 0, result.stdout + result.stderr


def test_training_images_of_a_released_model_are_recovered_from_its_run(tmp_path):
    resolve_baseline(unpack_release(tmp_path))
    (file,) = tmp_path.glob("output/artifacts/Baseline/**/training_images.npy")
    assert len(np.load(file)) == 96


def test_version_withdrawn_before_the_upgrade_stays_withdrawn(tmp_path):
    serving = unpack_release(tmp_path) / "output/serving"
    withdrawn = (serving / DISCS_VERSION).rename(tmp_path / "withdrawn")
    resolve_baseline(tmp_path)
    description = json.loads((withdrawn / "pipefit.json").read_text())
    with open_publisher(str(serving)) as publisher:
        assert publisher.find_withdrawn_version(description["digest"]) == DISCS_VERSION
        assert publisher.find_withdrawn_version("0" * 64, description["metrics"]) == DISCS_VERSION
