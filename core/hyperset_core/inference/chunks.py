"""Long computations as generators, so that the caller decides when each chunk of work runs."""

from collections.abc import Generator

# Yields after each bounded chunk of work, and returns its result.
type Chunked[Result] = Generator[None, None, Result]


def run_to_completion[Result](work: Chunked[Result]) -> Result:
    """Run all chunks of `work` without pausing, and return its result."""
    try:
        while True:
            next(work)
    except StopIteration as stop:
        return stop.value
