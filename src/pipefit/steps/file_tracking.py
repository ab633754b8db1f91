"""Records the files that a step's user code reads, so that a cache hit or a checkpoint is never stale.

An audit hook sees what Python opens and lists. `sys.monitoring` sees calls of `_MONITORED_FUNCTIONS`, which raise no
audit event, and the user's calls of native functions. Every process of the step appends to one journal file.
"""

import functools
import json
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from pipefit.steps.code_used import LIBRARY_PREFIXES, classify_source_file, loaded_code
from pipefit.steps.file_states import ABSENT, UNKNOWN, Access, FileStates, are_states_current, read_state
from pipefit.steps.outside_files import file_digest
from pipefit.steps.step import Step
from pipefit.storage import PROTOCOLS, scheme_of

CONFIG_VARIABLE = "PIPEFIT_FILE_TRACKING"  # Passes the arguments of `_Tracker` to Beam's worker processes.

_MONITORING_TOOL_ID = 4  # Python reserves 0, 1, 2 and 5.
_GFILE = "tensorflow.python.lib.io.file_io"
# By module and qualified name: how the function uses a path, and the parameter that holds the path.
_MONITORED_FUNCTIONS: dict[tuple[str, str], tuple[Access, str]] = {
    ("genericpath", "exists"): ("existence", "path"),
    ("genericpath", "isfile"): ("existence", "path"),
    ("genericpath", "isdir"): ("existence", "s"),
    ("pathlib._abc", "PathBase.exists"): ("existence", "self"),
    ("pathlib._abc", "PathBase.is_file"): ("existence", "self"),
    ("pathlib._abc", "PathBase.is_dir"): ("existence", "self"),
    (_GFILE, "FileIO.__init__"): ("content", "name"),
    (_GFILE, "copy_v2"): ("content", "src"),
    (_GFILE, "file_exists_v2"): ("existence", "path"),
    (_GFILE, "list_directory_v2"): ("listing", "path"),
    ("tensorflow.python.ops.io_ops", "read_file"): ("content", "filename"),
    ("tensorflow.python.ops.lookup_ops", "TextFileInitializer.__init__"): ("content", "filename"),
    ("tensorflow.python.data.ops.readers", "_create_or_validate_filenames_dataset"): ("content", "filenames"),
    ("h5py._hl.files", "File.__init__"): ("content", "name"),
    ("pyarrow.parquet.core", "read_table"): ("content", "source"),
    ("fsspec.core", "open_files"): ("content", "urlpath"),
    ("pipefit.steps.file_systems", "Buckets.open"): ("content", "name"),
}
_MAX_CALLS_WITHOUT_FILE = 1000  # After this many in a row, a call site is no longer monitored.
_VIRTUAL_PREFIXES = ("/proc/", "/sys/", "/dev/")
# Libraries keep credentials and caches here, which change without changing a result.
_CONFIG_PREFIXES = ("/etc/", "/run/", "/var/run/", os.path.expanduser("~/."))


class _Tracker:
    def __init__(self, journal_path: str, cwd: str, ignored_paths: list[str], user_packages: list[str]) -> None:
        self.journal_path, self.cwd, self._user_packages = journal_path, cwd, user_packages
        self._ignored_prefixes = (*LIBRARY_PREFIXES, *_VIRTUAL_PREFIXES, *(f"{path}/" for path in ignored_paths))
        self._config_prefixes = tuple(prefix for prefix in _CONFIG_PREFIXES if not cwd.startswith(prefix))
        self._observed: dict[tuple[Access, str], str] = {}
        self.calls_without_file: Counter[tuple[CodeType, int]] = Counter()
        self.journal_fd = os.open(journal_path, os.O_WRONLY | os.O_APPEND)
        self._start_ns = os.fstat(self.journal_fd).st_ctime_ns

    def observe(self, access: Access | None, argument: Any, caller: FrameType | None) -> None:
        """`access` is None for a path that is written. A relative path stays relative to the step's directory."""
        if not isinstance(argument, str | bytes | os.PathLike) or not (path := os.fsdecode(argument)):
            return
        if path.endswith(".pyc"):  # An import opens only this file if it is current.
            with suppress(ValueError):
                path = source_from_cache(path)
        if (scheme := scheme_of(path)) and scheme not in PROTOCOLS:
            return
        location = path if scheme else os.path.abspath(path)
        path = path if scheme or os.getcwd() == self.cwd else location
        if access is None:
            if ABSENT in (self._observed.get(("content", path)), self._observed.get(("existence", path))):
                self._append("created", path)
        elif self._observed.get((access, path), ABSENT) == ABSENT and self._is_dependency(access, location, caller):
            self.record(access, path)

    def record(self, access: Access, path: str) -> None:
        """The first state counts, except that a path may be absent first and appear later."""
        state = read_state(access, path, _read_stamp)
        if self._observed.get((access, path)) != state:
            self._observed[access, path] = state
            self._append(access, path, state, os.path.exists(path) and os.stat(path).st_ctime_ns >= self._start_ns)

    def is_user_frame(self, frame: FrameType) -> bool:
        return next(self._list_origins(frame)) == "user"

    def _append(self, event: str, path: str, state: str = "", is_new: bool = False) -> None:
        os.write(self.journal_fd, f"{json.dumps([event, path, state, is_new])}\n".encode())

    def _is_dependency(self, access: Access, location: str, caller: FrameType | None) -> bool:
        if f"{location}/".startswith(self._ignored_prefixes):
            return False
        if (scratch_directory := os.environ.get("TMPDIR")) and f"{location}/".startswith(f"{scratch_directory}/"):
            return False
        origins = self._list_origins(caller)
        if access != "content" or location.startswith(self._config_prefixes):
            return next((origin for origin in origins if origin != "stdlib"), None) == "user"
        all_origins = set(origins)
        return "user" in all_origins or "pipefit" not in all_origins  # As in `pool.map(numpy.load, paths)`.

    def _list_origins(self, frame: FrameType | None) -> Iterator[str]:
        """Classifies each frame of the stack, from the innermost."""
        while frame:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package in self._user_packages:
                yield "user"
            elif package in ("importlib", "_frozen_importlib", "_frozen_importlib_external"):
                yield "installed"  # It lists the project's directory, whose other files are no dependency.
            else:
                yield classify_source_file(frame.f_globals.get("__file__") or frame.f_code.co_filename)
            frame = frame.f_back


_tracker: _Tracker | None = None


@contextmanager
def track_files(step: Step, ignored_paths: Iterable[str | None]) -> Iterator[None]:
    """Records inside the block. `ignored_paths` are those that the cache key covers, and those of the outputs."""
    global _tracker
    functions = [value for key, value in step.properties.items() if key.endswith("_fn") and isinstance(value, str)]
    packages = {path.partition(".")[0] for path in (step.executor, *functions)} - {"pipefit", "tfx", "__main__"}
    with tempfile.NamedTemporaryFile(prefix="pipefit-files-") as journal:
        ignored = [path.rstrip("/") for path in (*ignored_paths, journal.name) if path]
        os.environ[CONFIG_VARIABLE] = json.dumps([journal.name, os.getcwd(), ignored, sorted(packages)])
        start_tracking()
        try:
            yield
        finally:
            del os.environ[CONFIG_VARIABLE]
            sys.monitoring.set_events(_MONITORING_TOOL_ID, 0)
            finished_tracker, _tracker = _tracker, None
            if finished_tracker:
                os.close(finished_tracker.journal_fd)


def start_tracking() -> None:
    """Starts to record in this process, if it or its parent is inside `track_files`."""
    global _tracker
    if config := os.environ.get(CONFIG_VARIABLE):
        _tracker = _Tracker(*json.loads(config))
        _install_hooks()
        sys.monitoring.set_events(_MONITORING_TOOL_ID, sys.monitoring.events.PY_START)


def collect_file_states() -> FileStates:
    """The dependencies so far, apart from imported modules. A file that changed since it was read is UNKNOWN."""
    if not _tracker:
        return []
    entries: dict[tuple[Access, str], tuple[str | None, bool]] = {}
    with open(_tracker.journal_path, "rb") as journal:
        for event, path, state, is_new in (json.loads(line) for line in journal if line.endswith(b"\n")):
            if event == "created":  # The next run would find the file that this one wrote.
                entries.pop(("existence", path), None)
                entries["content", path] = (None, True)
            elif entries.get((event, path), (None,))[0] in (None, ABSENT):
                entries[event, path] = (state, is_new)
    states: FileStates = []
    modules = set(loaded_code())
    for (access, path), (state, is_new) in entries.items():
        location = path if scheme_of(path) else os.path.join(_tracker.cwd, path)
        is_temporary = is_new and read_state("existence", location) == ABSENT
        if path in modules or is_temporary:
            continue
        if state is None or (access == "content" and state != ABSENT and not scheme_of(path)):
            current_state = read_state(access, location, lambda file: _hash_version(file, _read_stamp(file)))
            state = current_state if state in (None, read_state(access, location, _read_stamp)) else UNKNOWN
        states.append((access, path, state))
    return states


def resume_file_states(states: FileStates) -> bool:
    """Returns whether a checkpoint's `states` are current. If so, they become dependencies of this step too."""
    if not are_states_current(states):
        return False
    for access, path, _ in states:
        if _tracker:
            _tracker.record(access, path)
    return True


def _read_stamp(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@functools.cache
def _hash_version(path: str, stamp: str) -> str:
    """Cached by `stamp`, because every checkpoint needs the digest."""
    return file_digest(path)


@functools.cache
def _install_hooks() -> None:
    sys.addaudithook(_handle_audit_event)
    sys.monitoring.use_tool_id(_MONITORING_TOOL_ID, "pipefit")
    sys.monitoring.register_callback(_MONITORING_TOOL_ID, sys.monitoring.events.PY_START, _handle_function_start)
    sys.monitoring.register_callback(_MONITORING_TOOL_ID, sys.monitoring.events.CALL, _handle_user_call)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in {"open", "sqlite3.connect", "os.listdir", "os.scandir", "os.mkdir", "os.rename"} or not _tracker:
        return
    caller = sys._getframe().f_back
    if event == "open":
        is_write = arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
        _tracker.observe(None if is_write else "content", arguments[0], caller)
    elif event == "sqlite3.connect":
        _tracker.observe("content", arguments[0], caller)
    elif event in ("os.listdir", "os.scandir"):
        _tracker.observe("listing", "." if arguments[0] is None else arguments[0], caller)
    else:
        _tracker.observe(None, arguments[1 if event == "os.rename" else 0], caller)


def _handle_function_start(code: CodeType, offset: int) -> object:
    frame = sys._getframe(1)
    if not (usage := _MONITORED_FUNCTIONS.get((frame.f_globals.get("__name__", ""), code.co_qualname))):
        if _tracker and _tracker.is_user_frame(frame):
            sys.monitoring.set_local_events(_MONITORING_TOOL_ID, code, sys.monitoring.events.CALL)
        return sys.monitoring.DISABLE  # Python then stops reporting this function.
    access, parameter = usage
    arguments = frame.f_locals
    if _tracker and not arguments.get("kwargs"):  # fsspec's options may name an endpoint that `locate` does not know.
        paths, is_write = arguments.get(parameter), "r" not in (arguments.get("mode") or "r")
        for path in paths if isinstance(paths, list | tuple) else [paths]:
            _tracker.observe(None if is_write else access, path, frame.f_back)
    return None


def _handle_user_call(code: CodeType, offset: int, function: Any, first_argument: Any) -> object:
    """Records a file that is the first argument of a native function, as in `cv2.imread(path)`."""
    if not _may_read_natively(function):
        return sys.monitoring.DISABLE  # Python then stops reporting this call site.
    if not _tracker:
        return None
    if issubclass(type(first_argument), str | bytes | os.PathLike) and os.path.isfile(first_argument):
        _tracker.calls_without_file[code, offset] = 0
        _tracker.observe("content", first_argument, sys._getframe(1))
        return None
    _tracker.calls_without_file[code, offset] += 1
    return sys.monitoring.DISABLE if _tracker.calls_without_file[code, offset] >= _MAX_CALLS_WITHOUT_FILE else None


def _may_read_natively(function: Any) -> bool:
    """False for Python code and the standard library, whose reads raise audit events, and for writers."""
    cls: Any = function if isinstance(function, type) else type(function)
    entry_points = (cls.__new__, cls.__init__) if cls is function else (cls.__call__,)
    if any(isinstance(each, FunctionType | MethodType) for each in (function, *entry_points)):
        return False
    owner = getattr(function, "__objclass__", None) or type(getattr(function, "__self__", None))
    module = getattr(function, "__module__", None) or ("" if owner is type(None) else owner.__module__)
    is_standard = module != "ctypes" and str(module).partition(".")[0] in sys.stdlib_module_names
    return not is_standard and not re.search("write|save|dump", str(getattr(function, "__name__", "")).lower())
