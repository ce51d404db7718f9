"""Scoring chunks of pairs on a Ray cluster, while this process reads and writes."""

import ipaddress
import logging
import math
import re
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from hyperset_core.batch.processes import ScoredChunk
from hyperset_core.bundle.format import Bundle
from hyperset_core.data.ids import Pair
from hyperset_core.errors import InputError, Option, UnavailableError
from hyperset_core.inference.loader import create_predictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.options import Device

CHUNKS_PER_DATASET = 500  # bounds the memory of this process
CONNECT_TIMEOUT_SECONDS = 5
CHUNKS_PER_TASK = 10

_matcher_cache: dict[Any, Predictor] = {}  # a Ray worker's latest matcher, by bundle reference


def score_on_ray(
    bundle: Bundle, chunks: Iterator[list[Pair]], prior: float | None, address: str
) -> Iterator[ScoredChunk]:
    """Yield the predictions of each of `chunks` in order, from the Ray cluster at `address`.

    The cluster needs Hyperset installed, but neither the store nor the files.
    """
    if not find_spec("ray"):
        raise InputError(t"{Option('ray')} needs the `ray` extra. In a clone: pip install '.[ray]'")
    import ray

    with ExitStack() as stack:
        stack.enter_context(_open_session(address))
        logger = logging.getLogger("ray.data")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        bundle_reference = ray.put(replace(bundle, directory=None))
        while serialized_chunks := [to_json(chunk) for chunk in islice(chunks, CHUNKS_PER_DATASET)]:
            task_count = math.ceil(len(serialized_chunks) / CHUNKS_PER_TASK)
            dataset = ray.data.from_items(serialized_chunks, override_num_blocks=task_count)
            dataset.context.execution_options.preserve_order = True  # a copy for this dataset
            dataset.context.enable_progress_bars = False
            score_block = partial(_score_block, bundle_reference, prior)
            results = dataset.map_batches(score_block, batch_size=None)
            try:
                yield from (from_json(row["item"]) for row in results.iter_rows())
            except ray.exceptions.RayError as error:
                cause = str(error).strip().rpartition("\n")[2]
                raise UnavailableError(
                    f"Scoring failed on Ray: {cause} Each node needs this release of Hyperset."
                ) from None


def _open_session(address: str) -> AbstractContextManager[Any]:
    """Connect to `address`, or reuse the caller's session. Only a new session closes on exit."""
    import ray

    try:
        if ray.is_initialized():
            _check_session_address(address)
            return nullcontext()
        if endpoint := _parse_endpoint(address):  # Ray would retry for minutes
            socket.create_connection(endpoint, CONNECT_TIMEOUT_SECONDS).close()
        return ray.init(address, logging_level=logging.ERROR)
    except (OSError, OverflowError, ValueError) as error:
        raise UnavailableError(f"Cannot reach a Ray cluster at {address}: {error}") from None


def _check_session_address(address: str) -> None:
    """Raise `InputError` unless `address` refers to the cluster of the open Ray session."""
    import ray

    session_address = ray.get_runtime_context().gcs_address
    if address in ("auto", session_address):
        return
    endpoint, session_endpoint = _parse_endpoint(address), _parse_endpoint(session_address)
    if endpoint and session_endpoint and endpoint[1] == session_endpoint[1]:
        host_ips = {info[4][0] for info in socket.getaddrinfo(*endpoint)}
        if any(ipaddress.ip_address(ip).is_loopback for ip in host_ips):
            host_ips.add(ray.util.get_node_ip_address())  # which Ray substitutes for loopback
        if session_endpoint[0] in host_ips:
            return
    raise InputError(
        t"This process is connected to the Ray cluster at {session_address}, not {address}. "
        t"Pass {Option('ray', 'auto')} to use that session, or call ray.shutdown() first."
    )


def _parse_endpoint(address: str) -> tuple[str, int] | None:
    """Return the host and port of `address`, or None if it is not of the form HOST:PORT."""
    match = re.fullmatch(r"\[?([^/]+?)\]?:(\d+)", address)
    return (match[1], int(match[2])) if match else None


def _score_block(bundle_reference: Any, prior: float | None, block: Any) -> dict[str, Any]:
    """Return the predictions, as JSON, of each JSON chunk in `block`. Runs in a Ray worker."""
    import ray

    if bundle_reference not in _matcher_cache:
        _matcher_cache.clear()
        _matcher_cache[bundle_reference] = create_predictor(ray.get(bundle_reference), Device.CPU)
    matcher = _matcher_cache[bundle_reference]
    scored_chunks = (
        matcher.predict({"pairs": from_json(chunk), "prior": prior}) for chunk in block["item"]
    )
    return {"item": np.array([to_json(chunk) for chunk in scored_chunks], object)}
