"""Kubernetes quantities: read exactly, and written for people."""

import math
import re
from fractions import Fraction

from pipefit.errors import UserError

MI = 2**20
GI = 2**30
MAX_CORES = 256
MAX_BYTES = 2**50

_UNITS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))(?:[eE](?P<exponent>[+-]?\d{1,2})|(?P<unit>[A-Za-z]*))",
    re.ASCII,
)
_DURATION = re.compile(r"(?:(\d{1,9})d)?(?:(\d{1,9})h)?(?:(\d{1,9})m)?(?:(\d{1,9})s?)?", re.ASCII)


class QuantityError(UserError, ValueError):
    """A quantity that is malformed, or well-formed and surely not what was meant."""


def parse_quantity(quantity: str | float) -> Fraction:
    """The exact value of any Kubernetes quantity, such as `1.5Gi`, `250m` or `12e6`."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match or (match["unit"] or "") not in _UNITS:
        raise QuantityError(f"'{quantity}' is not a Kubernetes quantity. Write it like 2, 500m or 1.5Gi.")
    return Fraction(match["number"]) * Fraction(10) ** int(match["exponent"] or 0) * _UNITS[match["unit"] or ""]


def parse_memory(quantity: str | float) -> int:
    """Bytes. Also refuses what Kubernetes would take and nobody means: `512m` is half a byte."""
    text = str(quantity).strip()
    try:
        size = parse_quantity(text)
    except QuantityError:
        raise QuantityError(f"'{text}' is not a Kubernetes size. Write {_likely_size(text)}.") from None
    if size <= 0:
        raise QuantityError(f"'{text}' is not above zero. Write a size such as 512Mi or 2Gi.")
    if text.endswith("m"):
        raise QuantityError(f"'{text}' counts thousandths of a byte in Kubernetes. Write {_likely_size(text)}.")
    if not text[-1].isalpha() and size < 16 * MI:
        raise QuantityError(f"'{text}' has no unit, so Kubernetes reads it as bytes. Write {_likely_size(text)}.")
    if not MI // 2 <= size <= MAX_BYTES:
        raise QuantityError(f"'{text}' is outside 512Ki to 1Pi. Check the unit: sizes look like 512Mi or 2Gi.")
    return math.ceil(size)


def _likely_size(text: str) -> str:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*(?:([KMGT])i?B?)?", text.replace(",", ".", 1), re.IGNORECASE)
    if not match or re.search(r",\d{3}", text):
        return "a number and a unit, such as 512Mi or 1.5Gi"
    number, letter = match.groups()
    return f"{number}{(letter or ('G' if float(number) <= 64 else 'M')).upper()}i"


def parse_cpu(quantity: str | float) -> int:
    """Thousandths of a core."""
    text = str(quantity).strip()
    advice = "Write cores (2, 0.5) or thousandths of a core (500m)."
    try:
        millis = parse_quantity(text) * 1000
    except QuantityError:
        raise QuantityError(f"'{text}' is not an amount of CPU. {advice}") from None
    if millis > MAX_CORES * 1000:
        raise QuantityError(f"'{text}' asks for more than {MAX_CORES} cores. {advice}")
    if millis <= 0 or millis.denominator != 1:
        raise QuantityError(f"'{text}' is not a whole number of thousandths of a core, above zero. {advice}")
    return int(millis)


def parse_duration(duration: str | int) -> int:
    """Seconds, from `90s`, `45m`, `1h30m`, `2d` or a bare number of seconds."""
    match = _DURATION.fullmatch(str(duration).strip())
    parts = match.groups("0") if match else "0000"
    seconds = sum(int(part) * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))
    if not 0 < seconds < 2**31 or re.search(r"[dhm]\d+$", str(duration)):
        raise QuantityError(f"'{duration}' is not a length of time. Write it like 90s, 45m or 1h30m.")
    return seconds


def format_memory(size: float) -> str:
    """For people: `200Mi`, `2Gi`, `2.1Gi`, `1280Mi`. Whole numbers of Mi below 10Gi stay exact; the rest is rounded."""
    if size % MI == 0 and size % (GI // 2) and size < 10 * GI:
        return f"{int(size) // MI}Mi"
    if round(size / MI) >= 1024:
        unit, name = (1024 * GI, "Ti") if size >= 1024 * GI else (GI, "Gi")
        return f"{round(size / unit, 1):g}{name}"
    if size >= MI:
        return f"{round(size / MI)}Mi"
    return f"{math.ceil(size / 1024)}Ki" if size else "0"


def exact_size(size: int) -> str:
    """For a manifest. kfp refuses a fraction such as 1.5Gi, and rounding up could pass a quota that `size` meets."""
    units = {"Gi": GI, "Mi": MI, "G": 10**9, "M": 10**6, "": 1}
    return next(f"{size // unit}{name}" for name, unit in units.items() if size % unit == 0)


def format_cpu(millis: int) -> str:
    """As Kubernetes writes it: `2`, `500m`, `1500m`."""
    return f"{millis}m" if millis % 1000 else str(millis // 1000)
