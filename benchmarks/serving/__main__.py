"""Serves one pushed model with pipefit and with BentoML, and prints the tables for docs/serving.md.

DATA is a record file, or a folder of them, such as a run's artifacts/ImportExampleGen/RUN/examples/Split-eval.
"""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from benchmarks.measure import MI
from benchmarks.serving import clients, servers
from benchmarks.table import table_of
from components.evaluation import evaluate, labelled_objects
from pipefit.detection.convention import ENCODED
from pipefit.detection.metrics import CocoMetrics, Detections
from pipefit.records import Example, read_records
from pipefit.records.example import values
from pipefit.serving.limits import cpu_limit
from pipefit.serving.loading import find_model


class Figures(NamedTuple):
    rate: float
    cpu_seconds: float
    peak_mib: float
    ready_seconds: float
    map: float


def measure(server: servers.Server, examples: Sequence[Any], seconds: float) -> Figures:
    images, metrics = [values(example, ENCODED)[0] for example in examples], CocoMetrics()
    with servers.running(server) as running:
        answers = asyncio.run(clients.answers(running.url + server.everything_path, images))
        rate, cpu_seconds = asyncio.run(clients.speed(running, images, seconds))
    for example, answer in zip(examples, answers, strict=True):
        boxes, names, scores = ([each[key] for each in answer["detections"]] for key in ("box", "class_name", "score"))
        fractions = np.reshape(boxes, (-1, 4)) / ([answer["width"], answer["height"]] * 2)
        metrics.add_image(labelled_objects(example), Detections(fractions, names, np.array(scores)))
    return Figures(rate, cpu_seconds, running.family.peak_bytes / MI, running.ready_seconds, metrics.result()["map"])


def comparison(figures: dict[str, Figures]) -> str:
    ours = figures["pipefit"]
    head = ["Server", "Requests/s", "CPU a request", "Peak memory", "Ready", "mAP", "pipefit's speed, memory, start"]
    rows = [
        [
            name,
            f"{rate:.1f}",
            f"{cpu * 1000:.1f} ms",
            f"{peak:.0f} MiB",
            f"{ready:.1f} s",
            f"{score:.4f}",
            f"{ours.rate / rate:.2f}x, {ours.peak_mib / peak:.0%}, {ready / ours.ready_seconds:.1f}x sooner"
            * (name != "pipefit"),
        ]
        for name, (rate, cpu, peak, ready, score) in figures.items()
    ]
    return table_of([head, *rows])


def under_a_flood(version: str, seconds: float) -> str:
    images = clients.awkward_images()
    with servers.running(servers.pipefit(version, "--memory", "512Mi")) as running:
        outcomes = asyncio.run(clients.flood(running.url, images, seconds))
        running.family.sample()
    statuses = sorted({status for _, status in outcomes}, key=str)
    rows = [
        [f"{kind} ({len(images[kind]) / MI:.1f} MiB)", *(str(outcomes[kind, each]) for each in statuses)]
        for kind in images
    ]
    title = f"{clients.FLOOD_CLIENTS} clients for {seconds:g} s with --memory 512Mi"
    table = table_of([["Image", *map(str, statuses)], *rows])
    return f"{title}: a peak of {running.family.peak_bytes / MI:.0f} MiB.\n\n{table}"


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("model_dir")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--seconds", default=12.0, help="For each server's speed. 0 leaves the comparison out.")
@click.option("--flood-seconds", default=60.0, help="For the flood. 0 leaves it out.")
@click.option(
    "--bentoml",
    "environment",
    type=click.Path(resolve_path=True, path_type=Path),
    default="output/bentoml",
    help="BentoML's virtual environment, which is made if it is missing.",
)
def main(model_dir: str, data: Path, seconds: float, flood_seconds: float, environment: Path) -> None:
    version = os.path.abspath(find_model(model_dir))
    if seconds:
        files = sorted(map(str, data.iterdir())) if data.is_dir() else [str(data)]
        examples = [Example.FromString(record) for file in files for record in read_records(file)]
        servers.install_bentoml(environment)
        rivals = [servers.bentoml(version, environment, workers) for workers in sorted({1, cpu_limit()})]
        figures = {server.name: measure(server, examples, seconds) for server in (servers.pipefit(version), *rivals)}
        click.echo(f"{len(examples)} images, {clients.CLIENTS} clients, {cpu_limit()} core(s). ", nl=False)
        click.echo(f"Evaluator's mAP is {evaluate(version, files)['map']:.4f}.\n\n{comparison(figures)}\n")
    if flood_seconds:
        click.echo(under_a_flood(version, flood_seconds))


if __name__ == "__main__":
    main()
