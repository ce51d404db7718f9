"""A timed log of source files and their tests."""

import numpy as np

TOPICS = "volume", "graph", "colour", "flow", "terrain", "tensor"
SOURCE_COUNT = 20  # of the source files that recur
PERIOD_LENGTH = 20  # events of a source file before its primary test changes
PRIMARY_FRACTION = 0.8  # of a recurring source file's events, which have its primary test
NEW_PAIRS_PER_STEP = 12


def make_file_pair(index, period=0):
    """Return the source file number `index`, and its primary test in `period`. Both ids name the
    topic `index` % 6."""
    topic = TOPICS[index % len(TOPICS)]
    numbers = np.random.default_rng(index).integers(10**5, size=period + 2)
    return {"left": [f"src/{topic}{numbers[0]}.py"], "right": [f"test_{topic}{numbers[-1]}.c"]}


def make_file_events():
    """Return the log. Source file `index` is in period 2 for its last `index` events."""
    rng = np.random.default_rng(0)
    pairs = []
    for step in range(2 * PERIOD_LENGTH):
        for index in range(SOURCE_COUNT):
            period = (step + index) // PERIOD_LENGTH
            if rng.random() > PRIMARY_FRACTION:
                period = rng.integers(3, 100)
            pairs.append(make_file_pair(index, period))
        pairs += [make_file_pair(index) for index in rng.integers(10**3, 10**6, NEW_PAIRS_PER_STEP)]
    return [pair | {"time": time} for time, pair in enumerate(pairs)]
