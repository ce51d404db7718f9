"""The whole `train` command beside other libraries' classifiers, from the start of the process."""

import statistics
import time

from benchmarks.installation import Installation, ResultTable

RUN_COUNT = 3


def compare(installation: Installation) -> ResultTable:
    """Return median times and accuracies. `installation` has a hypergraph `nodes` with a split."""

    def time_hyperset(seed: int) -> tuple[float, float]:
        result = installation.run_hyperset("train", "dhgnn", "nodes", "--seed", seed, "--json")
        return result.seconds, result.result["metrics"]["model"]["accuracy"]

    def time_peer(name: str, seed: int) -> tuple[float, float]:
        start = time.time()
        accuracy, best_epoch_time = map(
            float, installation.run_module("peers.classifiers", name, "nodes", seed).output.split()
        )
        return best_epoch_time - start, accuracy

    titles = (
        "PyTorch Geometric's GCN, to its best epoch",
        "DHG's HGNN+, to its best epoch",
        "`hyperset train dhgnn`, to a published model",
    )
    rounds = [
        (time_peer("gcn", seed), time_peer("hgnn+", seed), time_hyperset(seed))
        for seed in range(RUN_COUNT)
    ]
    table = [["", "seconds", "test accuracy"]]
    for title, *runs in zip(titles, *rounds, strict=True):
        seconds, accuracy = map(statistics.median, zip(*runs, strict=True))
        table.append([title, f"{seconds:.1f}", f"{100 * accuracy:.1f}"])
    help_seconds = statistics.median(installation.run_hyperset("--help").seconds for _ in range(9))
    return [*table, ["`hyperset --help`", f"{help_seconds:.2f}", ""]]
