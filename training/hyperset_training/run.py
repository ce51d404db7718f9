"""The state of one training run: its device, random generator and progress display."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from hyperset_core.data.ragged import Arrays
from hyperset_core.options import Device
from hyperset_training import distributed


@dataclass(frozen=True)
class CurvePoint:
    """One point of a learning curve, recorded at a validation check."""

    step: int
    training_loss: float
    validation: float  # the trainer's early stopping metric


@dataclass(frozen=True)
class TrainingRun:
    seed: int
    device: torch.device
    rng: np.random.Generator
    progress: Progress
    curve: list[CurvePoint] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # messages for the user
    cancel_event: Event = field(default_factory=Event)

    @classmethod
    def from_seed(cls, seed: int, device: Device, progress: Progress | None = None) -> TrainingRun:
        """Return a run on `device`, and seed torch. Only rank 0 displays `progress`."""
        torch_device = distributed.initialize_device(device)
        torch.manual_seed(seed)
        if progress is None or distributed.get_rank() != 0:
            progress = Progress(disable=True)
        return cls(seed, torch_device, np.random.default_rng(seed), progress)

    def with_seed(self, seed: int) -> TrainingRun:
        """Return a new run with `seed`, on the same device and with no progress display."""
        torch.manual_seed(seed)
        return TrainingRun(seed, self.device, np.random.default_rng(seed), Progress(disable=True))

    def to_tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def to_tensors(self, arrays: Arrays) -> dict[str, torch.Tensor]:
        return {name: self.to_tensor(array) for name, array in arrays.items()}

    def draw_seed(self) -> int:
        """Return a random seed, for a library that accepts no generator."""
        return int(self.rng.integers(2**31))

    def sample_minibatches(self, count: int, size: int) -> list[NDArray[np.int64]]:
        """Return a permutation of `range(count)`, split evenly into batches of about `size`."""
        return np.array_split(self.rng.permutation(count), max(1, round(count / size)))

    def track_steps(self, count: int, title: str) -> Iterator[int]:
        """Yield `range(count)`, with a progress bar named `title` that completes on an early exit.

        Raises `KeyboardInterrupt` once `cancel_event` is set.
        """
        task = self.progress.add_task(title, total=count)
        try:
            for step in range(count):
                if self.cancel_event.is_set():
                    raise KeyboardInterrupt
                yield step
                self.progress.advance(task)
        finally:
            self.progress.update(task, completed=count)

    def track_items[Item](self, items: Sequence[Item], title: str) -> Iterator[Item]:
        """Yield `items`, with a progress bar named `title`."""
        return (items[step] for step in self.track_steps(len(items), title))

    def map_parallel[Item, Result](
        self, work: Callable[[TrainingRun, Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Return `work(run, item)` for each of `items`, each run with its own random generator.

        On the CPU, in a single process, each item gets one thread, which is faster for small
        operations than intra-op parallelism. Otherwise the items run sequentially.
        """
        runs = [replace(self, rng=rng) for rng in self.rng.spawn(len(items))]
        thread_count = torch.get_num_threads()
        if distributed.get_world_size() > 1 or self.device.type != "cpu" or len(items) == 1:
            return list(map(work, runs, items, strict=True))
        pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
        try:
            with threadpool_limits(1, "blas"):
                return list(pool.map(work, runs, items))
        except BaseException:
            self.cancel_event.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(thread_count)

    @contextmanager
    def track_stage(self, title: str) -> Iterator[None]:
        """Show a one-step progress bar named `title` while the context is active."""
        for _ in self.track_steps(1, title):
            yield
