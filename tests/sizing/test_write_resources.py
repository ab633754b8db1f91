import os
import random
from dataclasses import replace

import pytest

from pipefit.errors import UserError
from pipefit.resources import MI, load_resources
from pipefit.sizing.write_resources import write_values

PLAIN = """\
# Größen: memory: 2Gi

components:
    Read: {cpu: 1,   memory: "2Gi"}    # flow
    Train:
        # why so much
        memory:   2Gi   # was 2Gi
        cpu: 2
"""
TUNED = PLAIN.replace('"2Gi"', '"512Mi"').replace("  2Gi   #", "  1184Mi   #")
SHARED = """\
x-big: &big {cpu: 2, memory: 3Gi}
components:
  A: &small
    cpu: &one 1
    memory: &size 1Gi  # shared
  B: *small
  C:
    <<: *small
    cpu: 500m
  D: {cpu: *one, memory: *size}
  E: {<<: *big, gpu: 0}
  F: &again
    <<: [*big, *small]
  G: *again
profiles:
  more:
    A: *big
    B: {memory: *size}
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "resources.yaml"


def memory(**sizes):
    return {("components", step, "memory"): size for step, size in sizes.items()}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("cp1252"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: text.replace(" ", "\u00a0").encode(),
        lambda text: f"---\n# \U0001f680 \ufb01\n{text}...\n".encode(),
    ],
)
def test_only_the_values_change(file, saved):
    file.write_bytes(saved(PLAIN))
    write_values(file, memory(Read="512Mi", Train="1184Mi"))
    assert file.read_bytes() == saved(TUNED)
    assert os.listdir(file.parent) == [file.name]


def test_an_alias_is_overridden_where_it_is_used(file):
    file.write_text(SHARED)
    write_values(file, memory(B="2Gi", C="4Gi", D="5Gi", E="6Gi"))
    assert file.read_text() == (
        SHARED.replace("B: *small", "B: {<<: *small, memory: 2Gi}")
        .replace("  C:\n", "  C:\n    memory: 4Gi\n")
        .replace("*one, memory: *size", "*one, memory: 5Gi")
        .replace("E: {", "E: {memory: 6Gi, ")
    )


def test_no_other_value_changes_whatever_is_shared(file):
    chance = random.Random(0)
    for _ in range(8):
        file.write_text(SHARED)
        before, profile_before = load_resources(file).components, load_resources(file, "more").components
        sizes = {step: chance.randrange(100, 900) for step in ["A", *chance.sample("BCDEFG", 2)]}
        write_values(file, memory(**{step: f"{size}Mi" for step, size in sizes.items()}))
        changed = {step: replace(before[step], memory_bytes=size * MI) for step, size in sizes.items()}
        assert load_resources(file).components == before | changed
        assert load_resources(file, "more").components == before | changed | {key: profile_before[key] for key in "AB"}
        assert "# shared" in file.read_text()


def test_a_profile_that_is_an_alias_of_another(file):
    file.write_text(PLAIN + "profiles:\n    a: &a {Train: {memory: 3Gi, tolerations: [{key: x}]}}\n    b: *a\n")
    before = load_resources(file, "a").of("Train")
    write_values(file, {("profiles", "b", "Train", "memory"): "5Gi"})
    assert load_resources(file, "a").of("Train") == before
    assert load_resources(file, "b").of("Train") == replace(before, memory_bytes=5120 * MI)


def test_a_missing_entry_is_added_in_the_files_own_style(file):
    file.write_bytes(b"components:\r\n   # about A\r\n   A: {cpu: 1, memory: 1Gi}\r\n")
    write_values(file, {("components", "B", "cpu"): "2", **memory(B="2Gi")})
    expected = b"components:\r\n   B: {cpu: 2, memory: 2Gi}\r\n   # about A\r\n   A: {cpu: 1, memory: 1Gi}\r\n"
    assert file.read_bytes() == expected


def test_a_link_and_the_permissions_stay(file, tmp_path):
    file.write_text(PLAIN)
    file.chmod(0o640)
    (link := tmp_path / "link.yaml").symlink_to(file)
    write_values(link, memory(Read="512Mi", Train="1184Mi"))
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (True, TUNED, 0o640)


def test_what_cannot_be_edited_safely_is_left_whole(file):
    text = PLAIN + "profiles:\n    gpu: {Read: &both {gpu: 1}, Train: *both}\n"
    file.write_text(text)
    with pytest.raises(UserError, match=r"by hand:\n  components.Train.memory: 1Gi\n  profiles.gpu.Read.memory: 4Gi"):
        write_values(file, memory(Train="1Gi") | {("profiles", "gpu", "Read", "memory"): "4Gi"})
    assert (file.read_text(), os.listdir(file.parent)) == (text, [file.name])


def test_a_full_disk_loses_nothing(file, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    file.write_text(PLAIN)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(UserError, match="No space left"):
        write_values(file, memory(Read="512Mi"))
    assert (file.read_text(), os.listdir(file.parent)) == (PLAIN, [file.name])
