import os

import pytest

from pipefit.serving.limits import cpu_limit, memory_limit

NO_LIMIT = "9223372036854771712"
FIRST_VERSION = "5:memory:/docker/ab\n4:cpu,cpuacct:/docker/ab\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "memory", "cores"),
    [
        (None, {}, None, 16),
        ("0::/", {"memory.max": "536870912", "cpu.max": "150000 100000"}, 512 << 20, 2),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, None, 16),
        ("0::/", {"cpu.max": "6400000 100000"}, None, 16),
        ("0::/pod/a:b", {"pod/memory.max": "500", "pod/a:b/memory.max": "max", "pod/a:b/cpu.max": "250 1000"}, 500, 1),
        (FIRST_VERSION, {"memory/memory.limit_in_bytes": "700", "cpu/cpu.cfs_quota_us": "300000"}, 700, 3),
        (FIRST_VERSION, {"memory/memory.limit_in_bytes": NO_LIMIT, "cpu/cpu.cfs_quota_us": "-1"}, None, 16),
    ],
)
def test_limits_come_from_the_cgroup_files(tmp_path, monkeypatch, groups, files, memory, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in (files | {"cpu/cpu.cfs_period_us": "100000"}).items()}
    for name, text in (texts | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (memory_limit(tmp_path), cpu_limit(tmp_path)) == (memory, cores)
