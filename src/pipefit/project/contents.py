"""Which files of the repository a new project gets. The wheel's build reads this too, so it imports no pipefit."""

from pathlib import Path

# In the repository this folder holds only what differs in a project. In a wheel it holds the whole template.
TEMPLATE = "pipefit/project/template"
FROM_THE_REPOSITORY = (
    ".dockerignore",
    ".gitignore",
    "Dockerfile",
    "components/**/*.py",
    "data/draw_sample.py",
    "data/sample/*",
    "docs/*.*",
    "examples/**/*.py",
    "examples/**/*.yaml",
    "kubeflow_runner.py",
    "local_runner.py",
    "notebooks/*.ipynb",
    "notebooks/*.json",
    "pipeline/**/*.py",
    "pipeline/resources.yaml",
    "requirements*.lock",
    "run",
    "scripts/lock",
    "scripts/set_up.py",
    "tests/test_template.py",
)


def template_files(repository: Path) -> dict[str, Path]:
    """By their names in the wheel."""
    found = (file for pattern in FROM_THE_REPOSITORY for file in repository.glob(pattern))
    return {f"{TEMPLATE}/{file.relative_to(repository).as_posix()}": file for file in found}
