"""The load: steady clients for speed, and a flood of awkward images for memory."""

import asyncio
import io
import itertools
import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
import numpy as np
from PIL import ExifTags, Image

from benchmarks.serving.servers import Running

CLIENTS, FLOOD_CLIENTS, WARM_UP_SECONDS = 8, 64, 3
_JPEG = {"Content-Type": "image/jpeg"}


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(headers=_JPEG, timeout=aiohttp.ClientTimeout(120))


async def answers(url: str, images: Sequence[bytes]) -> list[dict[str, Any]]:
    async with aiohttp.ClientSession(headers=_JPEG, connector=aiohttp.TCPConnector(limit=4)) as session:

        async def ask(image: bytes) -> dict[str, Any]:
            async with session.post(url, data=image, raise_for_status=True) as response:
                return await response.json()

        return await asyncio.gather(*map(ask, images))


async def speed(server: Running, images: Sequence[bytes], seconds: float) -> tuple[float, float]:
    """Requests a second, and the server's CPU seconds for each."""
    answered, supply = 0, itertools.cycle(images)

    async def client(number: int) -> None:
        nonlocal answered
        await asyncio.sleep(0.1 * number)  # Or one of BentoML's workers could accept every connection.
        async with _session() as session:
            for image in supply:
                async with session.post(f"{server.url}/predict", data=image, raise_for_status=True) as response:
                    await response.read()
                answered += 1

    def reading() -> Any:
        server.family.sample()
        return np.array([answered, time.monotonic(), server.family.cpu_seconds])

    async with asyncio.TaskGroup() as group:
        clients = [group.create_task(client(number)) for number in range(CLIENTS)]
        await asyncio.sleep(WARM_UP_SECONDS)
        first = reading()
        for _ in range(20):
            await asyncio.sleep(seconds / 20)
            last = reading()
        for task in clients:
            task.cancel()
    requests, wall_seconds, cpu_seconds = (last - first).tolist()
    return requests / wall_seconds, cpu_seconds / requests


def awkward_images() -> dict[str, bytes]:
    """The large ones have 48 megapixels, and as many bytes as a phone's photos."""
    noise = np.random.default_rng(0).integers(0, 256, (900, 1200, 3), np.uint8)
    large, turned = Image.fromarray(noise).resize((8000, 6000), Image.Resampling.BILINEAR), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6

    def saved(image: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
        image.save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    images = {
        "small": saved(large.crop((0, 0, 640, 480))),
        "large": saved(large, quality=85, exif=turned),
        "large, progressive": saved(large, quality=60, progressive=True),
        "large PNG": saved(Image.new("RGB", large.size, "teal"), "PNG", compress_level=1),
    }
    cut = {f"{name}, cut short": images[name][: len(images[name]) * 9 // 10] for name in ("large", "large PNG")}
    return images | cut | {"no image": noise.tobytes()[:100_000]}


async def flood(url: str, images: Mapping[str, bytes], seconds: float) -> Counter[tuple[str, int | str]]:
    """How often each kind of image got each status, or each failure. A quarter go chunked, and no client pauses."""
    outcomes: Counter[tuple[str, int | str]] = Counter()
    deadline, kinds = time.monotonic() + seconds, [*images, *["small"] * 4]

    async def client(choices: random.Random) -> None:
        async with _session() as session:
            while time.monotonic() < deadline:
                kind, is_chunked = choices.choice(kinds), choices.random() < 0.25
                try:
                    body = io.BytesIO(images[kind])
                    async with session.post(f"{url}/predict", data=body, chunked=is_chunked or None) as response:
                        await response.read()
                    outcomes[kind, response.status] += 1
                except (aiohttp.ClientError, TimeoutError) as error:
                    outcomes[kind, type(error).__name__] += 1

    await asyncio.gather(*(client(random.Random(seed)) for seed in range(FLOOD_CLIENTS)))
    return outcomes
