"""Writes made-up parcels to try the example on, into a new or empty FOLDER."""

import random
from pathlib import Path

import click

from pipefit.records import Example, RecordWriter


def parcel(chance: random.Random) -> bytes:
    kilograms, packing = chance.uniform(0, 30), chance.choice(["box", "tube", "crate"])
    example = Example()
    columns = example.features.feature
    columns["kilograms"].float_list.value.append(kilograms)
    columns["packing"].bytes_list.value.append(packing.encode())
    if chance.random() < 0.8:
        columns["floor"].int64_list.value.append(chance.randrange(10))
    columns["label"].bytes_list.value.append(b"lorry" if packing == "crate" else b"van" if kilograms > 12 else b"bike")
    return example.SerializeToString()


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    if any(folder.glob("*")):
        raise SystemExit(f"{folder} is not empty, and nothing was written. Name a new folder.")
    chance = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", 400), ("eval", 100)):
        with (folder / f"{split}.tfrecord").open("wb") as file, RecordWriter(file) as writer:
            for _ in range(count):
                writer.write(parcel(chance))


if __name__ == "__main__":
    main()
