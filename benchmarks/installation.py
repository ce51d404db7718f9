"""An installation to measure, and the time and memory that its commands take."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HYPERSET = str(Path(sys.executable).with_name("hyperset"))

type ResultTable = list[list[str]]  # the header, and then the rows


@dataclass(frozen=True)
class CommandResult:
    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        decimals = 1 if self.seconds < 20 else 0
        return f"{self.seconds:,.{decimals}f} s, {self.gigabytes:.1f} GB"

    @property
    def result(self) -> Any:
        return json.loads(self.output)


class Installation:
    def __init__(self, directory: Path, database_url: str = "", command: str = HYPERSET) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.command = command
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("HYPERSET_")}
        self.env["HYPERSET_DEVICE"] = os.environ.get("HYPERSET_DEVICE", "cpu")
        self.env |= {"HYPERSET_HOME": str(directory), "HYPERSET_DATABASE_URL": database_url}

    def run_hyperset(self, *args: object) -> CommandResult:
        return self.run(self.command, *args)

    def run_module(self, module: str, *args: object) -> CommandResult:
        return self.run(sys.executable, "-m", f"benchmarks.{module}", *args)

    def run(self, *command: object) -> CommandResult:
        """Run `command`, and return its wall time, peak memory and standard output."""
        print(*command, file=sys.stderr)
        with tempfile.TemporaryFile("w+") as output:
            start = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), env=self.env, stdout=output)
            _, process.returncode, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if process.returncode:
                raise SystemExit(f"{command} failed")
            output.seek(0)
            return CommandResult(seconds, usage.ru_maxrss / 1e6, output.read())
