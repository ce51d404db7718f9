"""Scoring chunks of pairs in worker processes, while this process reads and writes."""

import gc
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import cache
from pathlib import Path
from threading import Thread

from threadpoolctl import threadpool_limits

from hyperset_core.bundle.format import Bundle
from hyperset_core.data.ids import Pair
from hyperset_core.errors import Option, UnavailableError
from hyperset_core.inference.catsetmat.interface import PairPrediction
from hyperset_core.inference.loader import create_predictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.options import Device

MAX_PENDING_CHUNKS_PER_WORKER = 4
GC_THRESHOLD = 100_000

type ScoredChunk = list[PairPrediction]


def score_in_workers(
    bundle_directory: Path, chunks: Iterator[list[Pair]], prior: float | None, worker_count: int
) -> Iterator[ScoredChunk]:
    """Yield the predictions of each of `chunks` in order, from `worker_count` processes.

    `bundle_directory` holds the unpacked bundle. Only a few chunks are in memory at a time.
    """
    pending_results: deque[Future[ScoredChunk]] = deque()
    spawn_context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(worker_count, spawn_context, _initialize_worker) as pool:
        try:
            for chunk in chunks:
                pending_results.append(pool.submit(_score_chunk, bundle_directory, chunk, prior))
                if len(pending_results) > MAX_PENDING_CHUNKS_PER_WORKER * worker_count:
                    yield pending_results.popleft().result()
            while pending_results:
                yield pending_results.popleft().result()
        except BrokenExecutor:
            raise UnavailableError(
                t"A helper process died. Try again with {Option('helpers', 0)}."
            ) from None


def _initialize_worker() -> None:
    """Limit this process to one thread, and make it exit when its parent does."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threadpool_limits(1)
    gc.set_threshold(GC_THRESHOLD)


@cache
def _load_matcher(bundle_directory: Path) -> Predictor:
    return create_predictor(Bundle.open(bundle_directory), Device.CPU)


def _score_chunk(bundle_directory: Path, pairs: list[Pair], prior: float | None) -> ScoredChunk:
    return _load_matcher(bundle_directory).predict({"pairs": pairs, "prior": prior})
