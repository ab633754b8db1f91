"""Random histories of one serving directory. After every event, the model in service is checked against a reference."""

import json
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipefit.errors import UserError
from pipefit.serving.loading import local_copy
from pipefit.serving.server.watcher import Watcher
from pipefit.versions import publisher
from tests.steps.gate.helpers import GateRun, make_splits, read_sample_splits

# Far enough apart that mAP ranks them on any of the eval splits below.
ERRORS = (0.6, 0.3, 0.15, 0.07, 0.01)
DATA = {
    "month 1": lambda: make_splits(),
    "month 2": lambda: make_splits(train=range(20), eval=range(100, 116)),
    "split again": lambda: make_splits(train=range(100, 106), eval=[*range(20), *range(200, 208)]),
    "other classes": lambda: make_splits(classes=("owl",)),
    "sample": read_sample_splits,
}


class Killed(BaseException):
    pass


def call_until_killed(function, line_count):
    """Stops `function` at that line of the publisher. No `except Exception` sees it, as with kill -9."""
    remaining = iter(range(line_count))

    def trace(frame, event, argument):
        if frame.f_code.co_filename != publisher.__file__ or frame.f_code.co_name.startswith("<"):
            return None
        if event == "line" and next(remaining, None) is None:
            raise Killed
        return trace

    sys.settrace(trace)
    try:
        with suppress(Killed):
            function()
    finally:
        sys.settrace(None)


class ServingHistory:
    def __init__(self, directory, seed):
        self.directory, self.serving, self.random = directory, directory / "serving", random.Random(seed)
        self.data = "sample" if seed % 2 else "month 1"
        self.run_count = 0
        self.models = {}  # The content of each saved_model.pb that a run trained.
        self.versions = {}  # The model that each version held when it first appeared.
        self.withdrawn = set()
        self.events = []

    def list_versions(self):
        return sorted(self.serving.glob("[0-9]*"))

    def start_run(self, model=None):
        data, error = model or (self.data, self.random.choice(ERRORS[: 2 + self.run_count // 3]))
        self.run_count += 1
        run = GateRun(self.directory / f"run{self.run_count}", self.serving, DATA[data](), error)
        run.content = (run.saved_model / "saved_model.pb").read_text()
        self.models[run.content] = SimpleNamespace(
            data=data, error=error, classes=set(json.loads(run.content)["errors"])
        )
        self.events.append((data, error))
        return run.evaluate()

    def finish_run(self, run):
        try:
            run.push()
        except UserError as error:
            assert "is damaged" in str(error)
        self.check_new_versions()
        if getattr(run, "version", None):
            assert Path(run.version) == self.list_versions()[-1]
            assert (Path(run.version) / "saved_model.pb").read_text() == run.content

    def train(self):
        self.finish_run(self.start_run())

    def retrain_earlier_model(self):
        if self.versions:
            model = self.models[self.random.choice(list(self.versions.values()))]
            self.finish_run(self.start_run((model.data, model.error)))

    def change_data(self):
        self.data = self.random.choice(list(DATA))
        self.train()

    def overlap_runs(self):
        for run in [self.start_run(), self.start_run()]:
            self.finish_run(run)

    def kill_run(self):
        with suppress(UserError):
            call_until_killed(self.start_run().push, self.random.randrange(40, 130))

    def withdraw(self):
        for version in self.list_versions()[-1:]:
            shutil.rmtree(version)
            self.withdrawn.add(self.versions[version])

    def damage_file(self):
        if versions := self.list_versions():
            version = self.random.choice(versions[-2:])
            file = self.random.choice(sorted(version.iterdir()))
            file.unlink() if self.random.random() < 0.5 else file.write_bytes(b"\0" * 9)
            self.check_server()
            if version == versions[-1]:
                self.train()
            if version == self.list_versions()[-1]:
                model = self.models[self.versions[version]]
                self.finish_run(self.start_run((model.data, model.error)))
                assert publisher.inspect_served_model(str(self.serving)).damage is None

    def check_new_versions(self):
        versions = self.list_versions()
        for previous, version in zip([None, *versions], versions, strict=False):
            if version in self.versions:
                continue
            content = self.versions[version] = (version / "saved_model.pb").read_text()
            assert content not in self.withdrawn, self.events
            if previous:
                self.check_replacement(self.models[self.versions[previous]], self.models[content])

    def check_replacement(self, old, new):
        if old.data == "sample" and new.data != "sample":
            return
        assert (new.data == "sample") == (old.data == "sample"), self.events
        assert new.classes >= old.classes, self.events
        assert new.error <= old.error, self.events

    def check_server(self):
        """A server that starts now loads no damaged file, and never falls back to the sample's model."""
        loaded = []

        def load(version):
            with local_copy(version):
                loaded.append(Path(version))

        with suppress(UserError):
            Watcher(str(self.serving), SimpleNamespace(load=load)).update()
        for version in loaded:
            assert version == self.list_versions()[-1] or self.models[self.versions[version]].data != "sample"


@pytest.mark.parametrize("seed", range(4))
def test_no_history_leaves_a_worse_foreign_or_withdrawn_model_in_service(tmp_path, seed):
    history = ServingHistory(tmp_path, seed)
    names = ["train", "retrain_earlier_model", "change_data", "overlap_runs", "kill_run", "withdraw", "damage_file"]
    history.train()
    for name in history.random.sample(names * 3, 3 * len(names)):
        history.events.append(name)
        getattr(history, name)()
        history.check_new_versions()
        history.check_server()
    assert len(history.versions) > 1
