import os

import pytest

from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.support import build_patched_command, run_cli

SCORE_ARGUMENTS = "score", "--left", "tomato", "--right", "basil", "--json"


def corrupt_file(path):
    """Zero the contents of `path` after byte 256, preserving its size and modification time."""
    original_stat = path.stat()
    with path.open("r+b") as file:
        file.seek(256)
        file.write(bytes(original_stat.st_size - 256))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))


@pytest.mark.parametrize("max_checksum_bytes", [0, 2**23], ids=["large", "small"])
def test_cache_replaces_corrupt_entry_and_reuses_intact_entry(local, trained, max_checksum_bytes):
    publish_bundle(open_database(local), "m", trained()[0])
    command = build_patched_command(
        "from hyperset_core.bundle import cache", f"cache.MAX_CHECKSUM_BYTES = {max_checksum_bytes}"
    )
    expected_stdout = run_cli(local, *SCORE_ARGUMENTS, command=command).stdout
    [path] = local.cache_directory.glob("*/vectors.npy")
    expected_content = path.read_bytes()
    initial_ctime_ns = path.stat().st_ctime_ns
    run_cli(local, *SCORE_ARGUMENTS, command=command)
    assert path.stat().st_ctime_ns == initial_ctime_ns
    for corrupt in (corrupt_file, os.unlink):
        corrupt(path)
        assert run_cli(local, *SCORE_ARGUMENTS, command=command).stdout == expected_stdout
        assert path.read_bytes() == expected_content
