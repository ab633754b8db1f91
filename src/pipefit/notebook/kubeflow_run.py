"""A run on Kubeflow, seen from a notebook."""

import time
from datetime import datetime
from functools import cached_property
from graphlib import TopologicalSorter
from typing import NamedTuple

from pipefit.errors import UserError
from pipefit.kubeflow.command.client import Client, Json, NotFound, Unreachable
from pipefit.kubeflow.command.handler import FINISHED, spec_of
from pipefit.notebook.view import Interrupted, LiveOutput, View, view

LONGEST_OUTAGE_SECONDS = 600


class Task(NamedTuple):
    step: str
    state: str
    seconds: float | None


class KubeflowRun:
    """It shows its state as a cell's last line. Make one from its id to go back to an earlier run."""

    def __init__(self, run_id: str, endpoint: str | None = None, namespace: str | None = None) -> None:
        self.id, self._client = run_id, Client(endpoint, namespace)
        self.link = self._client.link("runs", run_id)

    def __repr__(self) -> str:
        return f"KubeflowRun({self.id!r}, {self._client.endpoint!r})"

    def _repr_html_(self) -> str:
        return self._view(self._client.run(self.id)).html

    @property
    def state(self) -> str:
        """Kubeflow's own word, such as RUNNING or SUCCEEDED."""
        return _state(self._client.run(self.id))

    def follow(self, every_seconds: float = 5) -> None:
        """Shows each step's state until the run ends, and raises unless it succeeded. Interrupting leaves it going."""
        live = LiveOutput()
        try:
            run = self._client.run(self.id)
            while _state(run) not in FINISHED:
                live.show(self._view(run))
                run = self._next_reading(run, live, every_seconds)
        except KeyboardInterrupt:
            raise Interrupted("No longer following. The run goes on: `terminate()` stops it.") from None
        live.show(self._view(run))
        if _state(run) in ("FAILED", "CANCELED"):
            failed = "".join(f" {task.step} failed." for task in self._tasks(run) if task.state == "FAILED")
            said = run.get("error", {}).get("message", "")
            raise UserError(f"The run's status is {_state(run)}.{failed} {said}".strip() + f"\nIts logs: {self.link}")

    def terminate(self) -> None:
        if self.state not in (*FINISHED, "CANCELING"):
            self._client.terminate_run(self.id)

    def _next_reading(self, last: Json, live: LiveOutput, every_seconds: float) -> Json:
        """Waits out a restarted server or a dropped port-forward, since neither stops the run."""
        deadline = time.monotonic() + LONGEST_OUTAGE_SECONDS
        while True:
            time.sleep(every_seconds)
            try:
                return self._client.run(self.id)
            except Unreachable as error:
                if time.monotonic() > deadline:
                    raise UserError(f"{error}\nThat does not stop the run. Call `follow()` again.") from None
                live.show(self._view(last, warning=f"Trying again. {error}"))

    def _view(self, run: Json, warning: str = "") -> View:
        tasks, state = self._tasks(run), _state(run)
        text = "; ".join([f"{self.id}: {state}", *(f"{task.step} {task.state}" for task in tasks if task.state)])
        return view("kubeflow_run", run.get("display_name", ""), state, tasks, self.link, warning, text=warning or text)

    def _tasks(self, run: Json) -> list[Task]:
        """Kubeflow lists every node of Argo's, drivers too. A step's own has the name of its task."""
        nodes = {each.get("display_name"): each for each in run.get("run_details", {}).get("task_details", [])}
        found = [(step, nodes.get(name, {})) for name, step in self._steps.items()]
        return [Task(step, node.get("state", ""), _seconds(node)) for step, node in found]

    @cached_property
    def _steps(self) -> dict[str, str]:
        """Step ids by task name, in an order in which they can run. Empty once the pipeline has been deleted."""
        run = self._client.run(self.id)
        try:
            version = run if "pipeline_spec" in run else self._client.version(run["pipeline_version_reference"])
        except NotFound:
            return {}
        tasks = spec_of(version)["root"]["dag"]["tasks"]
        order = TopologicalSorter({name: task.get("dependentTasks", []) for name, task in tasks.items()})
        return {name: tasks[name]["taskInfo"]["name"] for name in order.static_order()}


def _state(run: Json) -> str:
    return run.get("state", "PENDING")


def _seconds(node: Json) -> float | None:
    """A node that has not ended has an end in the distant past, or none."""
    if node.get("state") not in FINISHED or not (node.get("start_time") and node.get("end_time")):
        return None
    return max(
        0, (datetime.fromisoformat(node["end_time"]) - datetime.fromisoformat(node["start_time"])).total_seconds()
    )
