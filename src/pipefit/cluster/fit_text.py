"""Puts a fit, and a whole plan, into words."""

import json
import re
import textwrap

from pipefit.cluster.fit import Fit, Verdict
from pipefit.cluster.manifests import DISK, format_amount
from pipefit.cluster.obstacles import Change, Obstacle, Resize, Tolerate
from pipefit.cluster.plan import Plan
from pipefit.resources import MI, SERVING, Resources, format_cpu, format_memory

VERDICTS = {Verdict.FITS: "fits", Verdict.WAIT: "must wait", Verdict.NEVER: "never fits"}
POOLS_SHOWN = 8


def printable(text: str) -> str:
    """Names, messages and logs come from the cluster, and must not steer the terminal."""
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def exact_amount(resource: str, amount: int) -> str:
    """For advice, which a user types in: 1.9Gi could be more than fits."""
    is_odd_size = resource in ("memory", DISK) and amount % (512 * MI)
    return f"{amount // MI}Mi" if is_odd_size else format_amount(resource, amount)


def describe_change(change: Change) -> str:
    if isinstance(change, Resize):
        verb = "lower" if change.new < change.old else "raise"
        return f"{verb} {change.field} to {exact_amount(change.resource, change.new)}"
    if isinstance(change, Tolerate):
        quoted = {k: v if re.fullmatch(r"[\w./-]+", v) else json.dumps(v) for k, v in change.taint.toleration().items()}
        return "add the toleration {" + ", ".join(f"{key}: {value}" for key, value in quoted.items()) + "}"
    return f"remove {change.key} from {change.field}"


def explain_fit(fit: Fit, step_id: str | None = None, resources: Resources | None = None) -> list[str]:
    """The reasons by pool, each with its smallest change. With `resources`, a change names its line."""

    def place(change: Change) -> str:
        source = resources.source(step_id, change.field) if resources and step_id else None
        return f" ({source.key}, {source.file}:{source.line})" if source else ""

    def changes(verb: str, fix: list[Change]) -> list[str]:
        return [f"  {'and' if n else verb + ':'} {describe_change(one)}{place(one)}" for n, one in enumerate(fix)]

    verb = "To fit" if fit.verdict == Verdict.NEVER else "To start now"
    lines = []
    if fit.refusals:
        lines += ["the namespace refuses the pod:", *_reasons(fit.refusals)]
    if fit.pools and not fit.pools[0].verdict:  # The nodes are not the trouble.
        return lines + changes(verb, fit.pools[0].fix)
    for pool in fit.pools[:POOLS_SHOWN]:
        lines += [f"pool {pool.name} ({count(pool.size, 'node')}): {VERDICTS[pool.verdict]}", *_reasons(pool.obstacles)]
        lines += changes(verb, pool.fix)
        if any(obstacle.remedy for obstacle in pool.obstacles):
            lines += changes("Also", [obstacle.change for obstacle in pool.obstacles if obstacle.change])
    if len(fit.pools) > POOLS_SHOWN:
        lines.append(f"and {count(len(fit.pools) - POOLS_SHOWN, 'more pool')}, none of them nearer")
    return lines or ["the cluster has no nodes"]


def _reasons(obstacles: list[Obstacle]) -> list[str]:
    remedies = dict.fromkeys(obstacle.remedy for obstacle in obstacles if obstacle.remedy)
    return [f"  - {one.reason}" for one in obstacles] + [textwrap.indent(remedy, "  ") for remedy in remedies]


def render_plan(plan: Plan) -> str:
    resources, cluster = plan.resources, plan.cluster
    nodes = sum(map(len, cluster.pools.values()))
    profile = f" with profile {resources.profile}" if resources.profile else ""
    rows = [("Step", "CPU", "Memory", "GPU", "Verdict", "Pools")]
    for step_id, fit in plan.fits.items():
        step = resources.of(step_id)
        pools = [pool.name for pool in fit.pools if pool.verdict <= fit.verdict < Verdict.NEVER]
        where = ", ".join(pools[:4]) + (f" and {len(pools) - 4} more" if pools[4:] else "")
        size = format_cpu(step.cpu_millis), format_memory(step.memory_bytes), str(step.gpu or "-")
        rows.append((step_id, *size, VERDICTS[fit.verdict], where))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sections = [
        f"{resources.path}{profile} against {cluster.origin}: {count(nodes, 'node')} in "
        f"{count(len(cluster.pools), 'pool')}, namespace {cluster.namespace}",
        "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
    ]
    steps_by_trouble: dict[str, list[str]] = {}
    for step_id, fit in plan.fits.items():
        if fit.verdict:
            reasons = textwrap.indent("\n".join(explain_fit(fit, step_id, resources)), "  ")
            steps_by_trouble.setdefault(f"{VERDICTS[fit.verdict]}:\n{reasons}", []).append(step_id)
    for trouble, step_ids in steps_by_trouble.items():
        sections.append(f"{'Each of ' if step_ids[1:] else ''}{', '.join(step_ids)} {trouble}")
    steps = (fit for step_id, fit in plan.fits.items() if step_id != SERVING)  # `tune` does not measure the server.
    fixes = (change for fit in steps for pool in fit.pools[:1] for change in pool.fix)
    if any(isinstance(change, Resize) and change.resource == "memory" and change.new < change.old for change in fixes):
        sections.append("Before you lower memory, check with `pipefit tune` that the step can live on it.")
    return printable("\n\n".join([*sections, *(f"Note: {note}" for note in plan.notes)]))
