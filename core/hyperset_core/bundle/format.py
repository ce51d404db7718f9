"""The bundle format: a manifest, ONNX graphs, vocabularies and arrays.

A packed bundle is a zip archive of `manifest.json`, `model.onnx`, any other graphs,
`vocabularies.json` and one `.npy` file per array. Nothing in it is pickled, and equal bundles pack
to equal bytes.
"""

import io
import json
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Self

import numpy as np
from numpy.lib.format import open_memmap
from pydantic import ValidationError

from hyperset_core.bundle.manifest import FORMAT_VERSION, MANIFEST_ADAPTER, Manifest
from hyperset_core.data.ids import format_validation_error
from hyperset_core.data.ragged import Arrays
from hyperset_core.errors import UnavailableError

MAX_COMPRESSION_RATIO = 50  # unpacked size over archive size, to reject zip bombs
ENTRY_NAME_PATTERN = re.compile(r"manifest\.json|vocabularies\.json|[a-z0-9_]{1,60}\.(?:npy|onnx)")
# The files of a sentence encoder, stored as byte arrays.
ENCODER_ARRAY_NAMES = ("encoder_graph", "encoder_tokenizer")
PORTABLE_GRAPH_NAME = "portable"  # the graph for other programs, which Hyperset never runs


@dataclass(frozen=True)
class Bundle:
    """A trained model, as exported by training and loaded by serving."""

    manifest: Manifest
    graph: bytes  # the ONNX model; an input with the name of an array is bound to that array
    vocabularies: dict[str, list[str]]
    arrays: Arrays
    graphs: dict[str, bytes] = field(default_factory=dict)  # ONNX graphs of the other methods
    directory: Path | None = None  # set if the bundle was opened from disk

    def pack(self, file: IO[bytes]) -> int:
        """Write the bundle to `file` as a zip archive, with the sentence encoder first.

        Returns the length in bytes of the prefix that all bundles with the same encoder share.
        """

        def write_arrays(names: Iterable[str]) -> None:
            for name in sorted(names):
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                    np.save(entry, self.arrays[name], allow_pickle=False)

        with zipfile.ZipFile(file, "w") as archive:
            write_arrays(self.arrays.keys() & ENCODER_ARRAY_NAMES)
            shared_byte_count = file.tell()
            # A default ZipInfo has a fixed timestamp, which keeps the archive reproducible.
            archive.writestr(zipfile.ZipInfo("manifest.json"), self.manifest.model_dump_json())
            for name, graph in (("model", self.graph), *sorted(self.graphs.items())):
                archive.writestr(zipfile.ZipInfo(f"{name}.onnx"), graph)
            archive.writestr(zipfile.ZipInfo("vocabularies.json"), json.dumps(self.vocabularies))
            write_arrays(self.arrays.keys() - ENCODER_ARRAY_NAMES)
        return shared_byte_count

    @classmethod
    def open(cls, directory: Path) -> Self:
        """Return the bundle unpacked in `directory`.

        Its arrays are memory-mapped, so that worker processes share them.
        """
        raw_manifest = json.loads((directory / "manifest.json").read_bytes())
        if raw_manifest["format"] > FORMAT_VERSION:
            raise UnavailableError(
                f"The bundle has format {raw_manifest['format']}, newer than this release's "
                f"{FORMAT_VERSION}. Upgrade Hyperset."
            )
        try:
            manifest = MANIFEST_ADAPTER.validate_json(json.dumps(raw_manifest, allow_nan=False))
        except ValidationError as error:
            raise ValueError(
                f"its manifest is invalid at {format_validation_error(error)}"
            ) from None
        return cls(
            manifest=manifest,
            graph=(directory / "model.onnx").read_bytes(),
            vocabularies=json.loads((directory / "vocabularies.json").read_bytes()),
            arrays={
                path.stem: np.asarray(open_memmap(path, "r")) for path in directory.glob("*.npy")
            },
            graphs={
                path.stem: path.read_bytes()
                for path in directory.glob("*.onnx")
                if path.stem != "model"
            },
            directory=directory,
        )


def unpack_bundle(file: IO[bytes], directory: Path) -> None:
    """Extract the bundle archive in `file` into `directory`.

    Raises `ValueError` if an entry's name does not match `ENTRY_NAME_PATTERN`, which prevents path
    traversal, or if the archive exceeds `MAX_COMPRESSION_RATIO`. Only regular files are written.
    """
    archive_size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            if not ENTRY_NAME_PATTERN.fullmatch(name):
                raise ValueError(f"it contains a file named {name[:80]!r}")
        unpacked_size = sum(entry.file_size for entry in archive.infolist())
        if unpacked_size > MAX_COMPRESSION_RATIO * archive_size:
            raise ValueError(f"it would unpack to over {MAX_COMPRESSION_RATIO} times its size")
        archive.extractall(directory)
