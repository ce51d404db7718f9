"""Check that `score_file` closes a Ray session that it opened, and leaves the caller's unchanged.

`ray.init` changes signal handlers and logging, so this runs in a separate process:

    python -m tests.ray_session_check ADDRESS OUTPUT_DIRECTORY
"""

import socket
import sys
from pathlib import Path

import pytest
import ray

from hyperset import InputError, SetMatcher

PAIRS = [{"left": ["tomato"], "right": ["basil"]}, {"left": ["tofu"], "right": ["basil"]}]


def check_session_ownership(address, output_directory):
    matcher = SetMatcher()
    expected, output = output_directory / "expected.csv", output_directory / "actual.csv"
    matcher.score_file(PAIRS, expected)
    matcher.score_file(PAIRS, output, ray=address)
    assert not ray.is_initialized()
    with ray.init(address), socket.socket() as other_socket:
        reference = ray.put("the caller's object")
        for alias in (address, "auto", f"localhost:{address.rpartition(':')[2]}"):
            output.unlink()
            matcher.score_file(PAIRS, output, ray=alias)
            assert output.read_text() == expected.read_text()
        other_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=f"connected to the Ray cluster at {address}, not"):
            matcher.score_file(PAIRS, output, ray=f"127.0.0.1:{other_socket.getsockname()[1]}")
        assert ray.get(reference) == "the caller's object"
        assert not ray.data.DataContext.get_current().execution_options.preserve_order


if __name__ == "__main__":
    check_session_ownership(sys.argv[1], Path(sys.argv[2]))
