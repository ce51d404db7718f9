"""Export of a bundle's model to a directory that plain ONNX Runtime or Triton can run."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np

from hyperset_core.bundle.format import PORTABLE_GRAPH_NAME, Bundle
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.errors import InputError
from hyperset_core.inference.vocabulary import StringTable

# Matches the protobuf key `location` of an external tensor, and captures the length of its value.
# Serving does not install the `onnx` package, which could parse the graph.
LOCATION_PATTERN = re.compile(rb"\n\x08location\x12(.)", re.DOTALL)


def write_portable_model(bundle: Bundle, output_directory: Path) -> None:
    """Write the portable graph of `bundle`, its arrays and vocabularies to `output_directory`.

    The directory must be empty or absent, and is created atomically.
    """
    graph = bundle.graphs.get(PORTABLE_GRAPH_NAME)
    if graph is None:
        raise InputError(
            "This version has bundle format 1, whose graph holds only the model's last layers. "
            "Train again, and export the new version."
        )
    referenced_files = {
        graph[match.end() : match.end() + ord(match[1])]
        for match in LOCATION_PATTERN.finditer(graph)
    }
    arrays_by_file = {f"{name}.npy".encode(): array for name, array in bundle.arrays.items()}
    if referenced_files - arrays_by_file.keys():
        raise InputError("This version's graph names a file that its bundle lacks. Train again.")
    try:
        target_directory = output_directory.resolve()
        if target_directory.exists() and (
            not target_directory.is_dir() or any(target_directory.iterdir())
        ):
            raise InputError(f"{output_directory} is not an empty directory. Name a new one.")
        with tempfile.TemporaryDirectory(
            dir=target_directory.parent, prefix=".writing-"
        ) as temp_directory:
            staging_directory = Path(temp_directory, "model")
            staging_directory.mkdir()
            (staging_directory / "model.onnx").write_bytes(graph)
            (staging_directory / "vocabularies.json").write_text(
                json.dumps(_collect_vocabularies(bundle))
            )
            # The graph reads raw bytes in C order, and ignores the order in the .npy header.
            for name in referenced_files:
                np.save(
                    staging_directory / name.decode(), np.asarray(arrays_by_file[name], order="C")
                )
            if "thresholds" in bundle.arrays:  # of a multilabel model, in the order of its classes
                np.save(staging_directory / "thresholds.npy", bundle.arrays["thresholds"])
            staging_directory.rename(target_directory)
    except OSError as error:
        raise InputError(f"Cannot write {output_directory}: {error.strerror or error}.") from None


def _collect_vocabularies(bundle: Bundle) -> dict[str, list[str]]:
    """Return the names that the indices in the inputs and outputs of `bundle` refer to."""
    if bundle.manifest.kind == "catsetmat":
        return {side: list(StringTable(bundle.arrays, side)) for side in SIDES}
    return {
        "classes": bundle.vocabularies["classes"],
        "nodes": list(StringTable(bundle.arrays, "node")),
        "hyperedges": list(StringTable(bundle.arrays, "hyperedge")),
        "relations": bundle.vocabularies.get("relations", []),
    }
