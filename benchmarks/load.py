"""Starting a server on loopback, and loading it with `wrk`."""

import json
import os
import signal
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

RUN_COUNT = 3
MIN_RUN_SECONDS = 2
MAX_RUN_SECONDS = 5
MIN_RUN_REQUESTS = 300  # requests in a run, where the time allows


@dataclass(frozen=True)
class Server:
    address: str
    group: int  # of its processes
    seconds_to_ready: float

    def measure_memory_gb(self) -> float:
        """Return the anonymous memory of its processes, which excludes shared mapped files."""
        total = 0
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.getpgid(int(process.name)) == self.group:
                    text = (process / "smaps_rollup").read_text()
                    total += int(text.partition("Pss_Anon:")[2].split()[0])
        return total / 1e6


@dataclass(frozen=True)
class Rate:
    per_second: float
    median_ms: float
    p99_ms: float
    failed: float


@contextmanager
def start_server(command: str, ready_path: str, env: Mapping[str, str]) -> Iterator[Server]:
    """Run `command` with a free port as its {port}, and wait until `ready_path` responds."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    start = time.perf_counter()
    devnull = subprocess.DEVNULL
    arguments = command.replace("{port}", str(port)).split()
    with subprocess.Popen(
        arguments, env=env, stdout=devnull, stderr=devnull, process_group=0
    ) as server:
        try:
            while not _is_responding(address + ready_path):
                if server.poll() is not None:
                    raise SystemExit(f"It stopped: {command}")
                time.sleep(0.02)
            seconds = time.perf_counter() - start
            time.sleep(2)  # for the other workers
            yield Server(address, server.pid, seconds)
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(3)
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def _is_responding(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=30).close()
    except OSError:
        return False
    return True


@contextmanager
def _build_wrk_command(url: str, bodies: Sequence[Any], connections: int) -> Iterator[list[str]]:
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(json.dumps(body) + "\n" for body in bodies)
        file.flush()
        script = Path(__file__).with_name("post.lua")
        yield ["wrk", "-t1", f"-c{connections}", "--timeout=60s", f"-s{script}", url, file.name]


def _parse_rate(output: str) -> Rate:
    return Rate(*map(float, output.splitlines()[-1].split()))


def measure(url: str, bodies: Sequence[Any], connections: int) -> Rate:
    """Return the median of `RUN_COUNT` runs, after a warm-up. Failures are summed.

    `wrk` does not count what is in flight when it stops, so a slow server gets longer runs.
    """
    with _build_wrk_command(url, bodies, connections) as (wrk, *options):

        def run(seconds: int) -> Rate:
            rate = _parse_rate(subprocess.check_output([wrk, f"-d{seconds}s", *options], text=True))
            time.sleep(min(connections / max(rate.per_second, 1), 5))  # for those in its queue
            return rate

        seconds = min(
            MAX_RUN_SECONDS,
            max(MIN_RUN_SECONDS, round(MIN_RUN_REQUESTS / max(run(1).per_second, 1))),
        )
        runs = [astuple(run(seconds)) for _ in range(RUN_COUNT)]
    *columns, failed = zip(*runs, strict=True)
    per_second, median, p99 = map(statistics.median, columns)
    return Rate(per_second, median, p99, sum(failed))


def measure_alternating_rates(
    urls: Sequence[str], bodies: Sequence[Any], connections: int = 32
) -> list[list[float]]:
    """Return requests per second as [rounds, urls]. Runs alternate, as rates vary over time."""

    def run(url: str, seconds: int) -> float:
        with _build_wrk_command(url, bodies, connections) as (wrk, *options):
            rate = _parse_rate(subprocess.check_output([wrk, f"-d{seconds}s", *options], text=True))
        if rate.failed:
            raise SystemExit(f"{url} failed {rate.failed:.0f} requests")
        time.sleep(min(connections / max(rate.per_second, 1), 5))
        return rate.per_second

    for url in urls:
        run(url, 1)  # warm-up
    return [[run(url, MIN_RUN_SECONDS) for url in urls] for _ in range(RUN_COUNT)]


def measure_rate_under_load(
    url: str, bodies: Sequence[Any], connections: int, background_bodies: Sequence[Any]
) -> tuple[Rate, Rate]:
    """Return the rates of `bodies`, and of `background_bodies` on four more connections."""
    with (
        _build_wrk_command(url, background_bodies, 4) as (wrk, *options),
        subprocess.Popen([wrk, "-d1h", *options], stdout=subprocess.PIPE, text=True) as stream,
    ):
        try:
            rate = measure(url, bodies, connections)
        finally:
            stream.send_signal(signal.SIGINT)
        background_rate = _parse_rate(stream.communicate()[0])
    time.sleep(1)
    return rate, background_rate
