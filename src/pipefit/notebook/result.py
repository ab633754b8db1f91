"""A finished local run, which shows itself."""

from pathlib import Path

from pipefit.errors import UserError
from pipefit.notebook import data_views
from pipefit.notebook.view import View, view
from pipefit.report.evaluation import read_evaluation
from pipefit.report.page import runs_up_to, step_views


class Result:
    """As a cell's last line it shows all that the run made. Each method shows one part."""

    def __init__(self, output: str | Path, run_id: str | None = None) -> None:
        self.output = Path(output).expanduser().absolute()
        self._runs = runs_up_to(self.output, run_id)
        self.summary = self._runs[-1]
        """The same as `--summary` writes."""

    def __repr__(self) -> str:
        run = self.summary
        return " ".join(filter(None, [f"Run {run.run_id} {run.status}.", run.error, run.verdict]))

    def _repr_html_(self) -> str:
        run = self.summary
        parts = [
            (self.metrics, run.metrics or run.verdict),
            (self.resources, True),
            (self.images, run.classes and run.artifact("examples", self.output)),
            (self.statistics, run.artifact("statistics", self.output)),
            (self.anomalies, run.artifact("anomalies", self.output)),
        ]
        headline = view("headline", run, step_views(self._runs), text="")
        return "".join(each.html for each in [headline, *(part() for part, exists in parts if exists)])

    def resources(self) -> View:
        """The timeline, each step's memory over time, and what it asked for, used and is advised."""
        return view("resources", self.summary, step_views(self._runs), text=repr(self))

    def metrics(self) -> View:
        """The scores, each class against the baseline, precision-recall curves, and the worst images."""
        if not (self.summary.metrics or self.summary.verdict):
            raise UserError("This run has no metrics: it did not get as far as Evaluator.")
        return view("metrics", self.summary, read_evaluation(self.summary, self.output), text=repr(self))

    def images(self, split: str | None = None, count: int = 8) -> View:
        """Some of a split's images with their labelled boxes, as the pipeline read them. By default, of the first."""
        label = split or next(iter(self.summary.splits), "train")
        folders = self._splits("examples", "ImportExampleGen")
        if label not in folders:
            raise UserError(f"There is no split {label}. The splits are: {', '.join(folders)}.")
        if not self.summary.classes:
            raise UserError("This run's records are not images with boxes.")
        pictures, problems = data_views.labelled_pictures(folders[label], count)
        return view("images", self.summary, label, pictures, problems, text=f"{len(pictures)} images of {label}.")

    def statistics(self) -> View:
        """Each feature, with its splits side by side."""
        features = data_views.feature_statistics(self._splits("statistics", "StatisticsGen"))
        return view("statistics", features, text=f"Statistics of {len(features)} features.")

    def anomalies(self) -> View:
        """Where the data departs from the schema, or why ExampleValidator stopped the run."""
        validator = self.summary.steps.get("ExampleValidator")
        if validator and validator.error:
            return view("anomalies", [], [], validator.error, text=validator.error)
        folders = self._splits("anomalies", "ExampleValidator")
        found = data_views.anomalies(folders)
        return view("anomalies", list(folders), found, None, text=f"Anomalies: {len(found)}.")

    def _splits(self, key: str, step: str) -> dict[str, Path]:
        """An artifact's split folders, by the user's names for them."""
        if not (artifact := self.summary.artifact(key, self.output)):
            raise UserError(f'This run has no {key}, or they have been deleted. Make them with run(until="{step}").')
        named = {folder.name.removeprefix("Split-"): folder for folder in sorted(artifact.glob("Split-*"))}
        folders = {self.summary.split_labels.get(name, name): folder for name, folder in named.items()}
        return {label: folders[label] for label in [*self.summary.splits, *folders] if label in folders}


class RunFailed(UserError):
    """`result` is None if the run did not start."""

    def __init__(self, message: str, result: Result | None) -> None:
        super().__init__(message)
        self.result = result
