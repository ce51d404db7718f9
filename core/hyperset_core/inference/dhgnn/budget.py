"""The estimated memory of a graph run, by which new nodes are split into sub-batches."""

from collections.abc import Iterable, Iterator

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import ClassifierManifest
from hyperset_core.data.ragged import Floats
from hyperset_core.inference.dhgnn.link_tables import get_pool_size, select_link_tables
from hyperset_core.inference.dhgnn.new_nodes import NewNode, NewNodeEncoder
from hyperset_core.options import ColumnType

TARGET_RUN_MICROSECONDS = 10_000
MAX_RUN_BYTES = 16 * 2**20
BYTES_PER_MICROSECOND = 250  # a node's activations, in proportion to its CPU time in the manifest
COSINE_BYTES = 4
ENTRY_BYTES = 200  # the indices, weights and Python objects of one link or token
GATHERED_COLUMN_BYTES = 8  # a float32 of a gathered table row, before and after weighting
DENSE_COLUMN_BYTES = 24  # a dense feature, with its float64 temporaries
CLASS_BYTES = 64  # the logits of all ensemble members for one class


def _estimate_entry_bytes(tables: Iterable[Floats]) -> int:
    """Return the memory of one link or token that gathers a row of the widest of `tables`."""
    max_width = max((table.shape[-1] for table in tables), default=0)
    return ENTRY_BYTES + GATHERED_COLUMN_BYTES * max_width


class RunBudget:
    """Estimates the bytes that each new node adds to a run of the graph of `bundle`."""

    def __init__(
        self, bundle: Bundle, manifest: ClassifierManifest, encoder: NewNodeEncoder
    ) -> None:
        arrays = bundle.arrays
        # The paper's layers read a hyperedge's individual members, which `aggregate_links` drops.
        self._can_aggregate = manifest.architecture != "paper"
        self._node_bytes = (
            round(BYTES_PER_MICROSECOND * manifest.settings.cost)
            + COSINE_BYTES * get_pool_size(arrays)
            + DENSE_COLUMN_BYTES * encoder.features.dense_width
            + CLASS_BYTES * len(bundle.vocabularies["classes"])
        )
        self.gathered_link_bytes = _estimate_entry_bytes(select_link_tables(arrays).values())
        token_tables = (arrays[name] for name in arrays if name.endswith("_sparse"))
        self._token_bytes = _estimate_entry_bytes(token_tables)
        self._stored_link_bytes = ENTRY_BYTES if self._can_aggregate else self.gathered_link_bytes
        self._text_names = {
            name
            for name, column_type in encoder.columns.column_types.items()
            if column_type == ColumnType.TEXT
        }
        self._sparse_names = {
            name for name, modality in encoder.features.modalities.items() if not modality.dense
        }

    def count_tokens(self, node: NewNode) -> int:
        """Return the approximate number of sparse feature entries of `node`."""
        token_count = 0
        for name, text in node.features.texts.items():
            token_count += len(text) if name in self._text_names else 1  # a trigram per character
        for name, vector in node.features.vectors.items():
            if name in self._sparse_names:
                token_count += len(vector.values)
        return token_count

    def estimate_bytes(self, node: NewNode) -> int:
        """Return the memory that `node` adds to a run, excluding links to other new nodes."""
        return (
            self._node_bytes
            + self.count_tokens(node) * self._token_bytes
            + node.stored_link_count * self._stored_link_bytes
        )

    def should_aggregate(self, nodes: list[NewNode]) -> bool:
        """Return whether to aggregate the stored links of `nodes` before running the graph."""
        link_count = sum(node.stored_link_count for node in nodes)
        return self._can_aggregate and link_count * self.gathered_link_bytes > MAX_RUN_BYTES

    def split_nodes(self, nodes: Iterable[NewNode], max_count: int) -> Iterator[list[NewNode]]:
        """Lazily yield sub-batches within `MAX_RUN_BYTES`. A larger node is its own batch."""
        batch: list[NewNode] = []
        batch_bytes = 0
        for node in nodes:
            node_bytes = self.estimate_bytes(node)
            if batch and (len(batch) == max_count or batch_bytes + node_bytes > MAX_RUN_BYTES):
                yield batch
                batch = []
                batch_bytes = 0
            batch.append(node)
            batch_bytes += node_bytes
        if batch:
            yield batch
