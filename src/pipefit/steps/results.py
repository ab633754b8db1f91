"""Reads what Evaluator left with its blessing."""

import json
from pathlib import Path
from typing import Any

from pipefit.steps.messages import get_fact

METRICS_FILE = "metrics.json"
SCORES = ("metrics", "test_metrics", "baseline_metrics", "compared_metrics")


def scores_of(blessing: Any) -> dict[str, Any]:
    """Each of SCORES, or None. Another evaluator than ours may have set only the properties, or nothing."""
    file = Path(blessing.uri, METRICS_FILE)
    whole = json.loads(file.read_bytes()) if blessing.has_custom_property("metrics") and file.exists() else {}
    return {name: whole.get(name, get_fact(blessing, name)) for name in SCORES}
