"""The median and p95 seconds of the Python API's calls, as JSON. It runs in any release.

Usage: python calls.py FILE, where the file has a list of [model, method, each call's arguments].
"""

import json
import sys
import time
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import hyperset


def time_calls(model_name: str, method: str, calls: list[dict[str, Any]]) -> list[float]:
    model = (hyperset.NodeClassifier if method == "classify" else hyperset.SetMatcher)(model_name)
    durations = []
    for arguments in calls:
        start = time.perf_counter()
        getattr(model, method)(**arguments)
        durations.append(time.perf_counter() - start)
    return [median(durations), quantiles(durations, n=20)[-1]]


if __name__ == "__main__":
    print(json.dumps([time_calls(*job) for job in json.loads(Path(sys.argv[1]).read_text())]))
