"""This file is user code to the tracker: it is neither installed nor part of pipefit."""

import ctypes
import glob
import json
import os
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from pipefit.steps import file_tracking
from pipefit.steps.file_states import are_states_current
from pipefit.steps.file_tracking import collect_file_states, track_files
from pipefit.steps.step import Step

import tensorflow as tf  # isort: skip

LIBC = ctypes.CDLL(None)
STEP = Step(id="Step", component="Step", executor="pipefit.steps.trainer.Executor")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TMPDIR", raising=False)
    Path("words.txt").write_text("a\n")


def track(action, ignored_paths=()):
    with track_files(STEP, ignored_paths):
        action()
        return json.loads(json.dumps(collect_file_states()))


@pytest.mark.parametrize(
    "read_words",
    [
        lambda: Path("words.txt").read_text(),
        lambda: np.loadtxt("words.txt", str),
        lambda: os.close(os.open(b"words.txt", os.O_RDWR)),
        lambda: ThreadPoolExecutor().submit(Path("words.txt").read_bytes).result(),
        lambda: os.close(LIBC.open(b"words.txt", os.O_RDONLY)),
        lambda: pyarrow.OSFile("words.txt").close(),
        lambda: pyarrow.memory_map("words.txt").close(),
        lambda: sqlite3.connect("words.txt").close(),
        lambda: tf.io.gfile.GFile("words.txt").read(),
        lambda: tf.io.gfile.copy("words.txt", "copy.txt"),
        lambda: tf.io.read_file("words.txt"),
        lambda: tf.data.TextLineDataset(["words.txt"]),
        lambda: tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1),
    ],
)
def test_a_read_depends_on_the_content(read_words):
    states = track(read_words)
    Path("words.txt").write_text("a\n")
    assert are_states_current(states)
    Path("words.txt").write_text("b\n")
    assert not are_states_current(states)


def test_hdf5_and_parquet_files_are_tracked():
    import h5py

    h5py.File("a.h5", "w").close()
    pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), "a.parquet")
    states = track(lambda: (h5py.File("a.h5").close(), pyarrow.parquet.read_table("a.parquet")))
    assert {path for access, path, _ in states if access == "content"} >= {"a.h5", "a.parquet"}


def test_a_native_call_site_records_every_file_in_every_step():
    def read_files():
        for path in (b"absent", b"words.txt", b"other.txt"):
            LIBC.access(path, os.R_OK)

    Path("other.txt").touch()
    for _ in range(2):
        assert [path for _, path, _ in track(read_files)] == ["words.txt", "other.txt"]


def test_a_path_given_to_a_builtin_or_a_native_writer_is_no_dependency():
    write_image = LIBC["strlen"]
    write_image.__name__ = "imwrite"

    def use_path(path="words.txt"):
        append = [].append
        return len(path), path.upper(), Path(path), append(path), write_image(path.encode())

    assert track(use_path) == []


def test_a_hot_loop_stops_being_monitored(monkeypatch):
    checked_functions, check_function = [], file_tracking._may_read_natively
    monkeypatch.setattr(
        file_tracking, "_may_read_natively", lambda each: checked_functions.append(each) or check_function(each)
    )
    assert track(lambda: [LIBC.strlen(str(index).encode()) for index in range(5000)]) == []
    assert sum(each is LIBC.strlen for each in checked_functions) == 1000
    assert sum(each is str for each in checked_functions) == 1


def open_absent_file():
    with pytest.raises(FileNotFoundError):
        Path("new").read_text()


@pytest.mark.parametrize(
    "check_path",
    [
        open_absent_file,
        lambda: os.path.exists("new"),
        lambda: os.path.isfile("new"),
        lambda: os.path.isdir("new"),
        lambda: Path("new").exists(),
        lambda: Path("new").is_file(),
        lambda: Path("new").is_dir(),
        lambda: tf.io.gfile.exists("new"),
        lambda: tf.io.gfile.listdir("."),
        lambda: os.listdir(),
        lambda: glob.glob("n*"),
        lambda: list(Path().rglob("n*")),
    ],
)
def test_a_file_that_was_absent_is_a_dependency(check_path):
    states = track(check_path)
    assert are_states_current(states)
    Path("new").touch()
    assert not are_states_current(states)


def test_a_file_that_changes_after_it_was_read_is_never_current():
    assert not are_states_current(track(lambda: Path("words.txt").write_text(Path("words.txt").read_text() + "b")))


def test_a_relative_path_is_resolved_from_the_next_runs_directory(monkeypatch):
    states = track(Path("words.txt").read_text)
    Path("other").mkdir()
    monkeypatch.chdir("other")
    Path("words.txt").write_text("b\n")
    assert not are_states_current(states)


def test_files_that_the_step_writes_do_not_prevent_a_cache_hit():
    def write_files():
        os.makedirs("logs/today")
        if not os.path.exists("logs/today/log"):
            Path("logs/today/log").write_text("started")
        with tempfile.TemporaryDirectory(dir=".") as directory:
            Path(directory, "file").write_text("temporary")
            Path(directory, "file").read_text()
        Path("/proc/self/status").read_text()
        collect_file_states()  # As for a checkpoint: it reads the journal.
        Path("words.txt").read_text()

    assert are_states_current(track(write_files))


def test_ignored_paths_are_no_dependency(tmp_path):
    assert track(Path("words.txt").read_text, [str(tmp_path)]) == []
