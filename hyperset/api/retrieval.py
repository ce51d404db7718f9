"""Ranking sets and suggesting nodes in Python."""

from __future__ import annotations  # or Jupyter shows no signature that names a late import

from typing import TYPE_CHECKING, Any, Unpack, overload

from hyperset.api.runner import OperationRunner
from hyperset.api.sets import Nodes, Sets, to_node_list, to_set_list
from hyperset.api.validation import (
    check_query_frame,
)
from hyperset.arguments import (
    FilePath,
    FrameLike,
    NodeSet,
    ReadKwargs,
    TableInput,
)
from hyperset.inputs import check_read_options
from hyperset_core.data.hypergraph import Side
from hyperset_core.errors import InputError
from hyperset_core.inference.catsetmat.ranker import Ranking
from hyperset_core.inference.catsetmat.suggestions import Suggestions

if TYPE_CHECKING:  # Arrow is imported only to read or write a table
    from hyperset_core.batch.files import BulkSummary
    from hyperset_core.batch.job import ProgressCallback


class RetrievalMixin(OperationRunner):
    """The methods of `SetMatcher` that find partners or members for a query."""

    @overload
    def rank[F: FrameLike](
        self,
        queries: F,
        *,
        side: Side | None = None,
        candidates: Sets | None = None,
        k: int = 10,
        exclude_known: bool = False,
        prior: float | None = None,
        progress: bool | ProgressCallback = False,
        **read_options: Unpack[ReadKwargs],
    ) -> F: ...
    @overload
    def rank(
        self,
        *,
        left: NodeSet | None = None,
        right: NodeSet | None = None,
        candidates: Sets | None = None,
        k: int = 10,
        exclude_known: bool = False,
        prior: float | None = None,
    ) -> Ranking: ...
    def rank(
        self,
        queries: Any = None,
        *,
        left: NodeSet | None = None,
        right: NodeSet | None = None,
        side: Side | None = None,
        candidates: Sets | None = None,
        k: int = 10,
        exclude_known: bool = False,
        prior: float | None = None,
        progress: bool | ProgressCallback = False,
        **read_options: Any,
    ) -> Any:
        """The most probable sets of the other side: of the candidates, or else of the known ones.

        Matches are ordered by `probability`. `exhaustive` is false if only a shortlist was scored.
        A frame of queries comes back with a row for each match. If it has both sides' columns,
        `side` says which to find.
        """
        check_read_options(self.rank, read_options)
        options: dict[str, Any] = {"k": k, "exclude_known": exclude_known, "prior": prior}
        if queries is not None:
            check_query_frame(queries, left, right, "rank_file")
            options |= {"side": side, "candidates": candidates}
            return self._run_frame("rank_sets", queries, "queries", options, read_options, progress)
        target_side = "left" if left is None else "right"
        if side not in (None, target_side):
            raise InputError(f"side is the one to find, which here is {target_side}. Leave it out.")
        if candidates is not None:
            schema = self._predictor.manifest.table_schema
            candidates = to_set_list(
                candidates, "candidates", target_side, read_options, schema=schema
            ).sets
        return self.run_operation(
            "rank_sets", left=left, right=right, candidates=candidates, **options
        )

    def rank_file(
        self,
        file: TableInput,
        output: FilePath,
        *,
        side: Side | None = None,
        candidates: Sets | None = None,
        k: int = 10,
        exclude_known: bool = False,
        prior: float | None = None,
        progress: ProgressCallback = int,
        **read_options: Unpack[ReadKwargs],
    ) -> BulkSummary:
        """Stream a file of queries to one with a row for each match."""
        options = {
            "side": side,
            "candidates": candidates,
            "k": k,
            "exclude_known": exclude_known,
            "prior": prior,
        }
        return self._run_file("rank_sets", file, output, options, read_options, progress)

    @overload
    def suggest[F: FrameLike](
        self,
        queries: F,
        *,
        side: Side | None = None,
        candidates: Nodes | None = None,
        exclude: Nodes | None = None,
        k: int = 10,
        progress: bool | ProgressCallback = False,
        **read_options: Unpack[ReadKwargs],
    ) -> F: ...
    @overload
    def suggest(
        self,
        *,
        left: NodeSet | None = None,
        right: NodeSet | None = None,
        side: Side | None = None,
        candidates: Nodes | None = None,
        exclude: Nodes | None = None,
        k: int = 10,
    ) -> Suggestions: ...
    def suggest(
        self,
        queries: Any = None,
        *,
        left: NodeSet | None = None,
        right: NodeSet | None = None,
        side: Side | None = None,
        candidates: Nodes | None = None,
        exclude: Nodes | None = None,
        k: int = 10,
        progress: bool | ProgressCallback = False,
        **read_options: Any,
    ) -> Any:
        """Single nodes for `side`, which is by default the one left out.

        A frame of queries comes back with a row for each suggestion. Each query may have its own
        `candidates` and `exclude`, in columns of those names.
        """
        check_read_options(self.suggest, read_options)
        options = {"side": side, "candidates": candidates, "exclude": exclude, "k": k}
        if queries is not None:
            check_query_frame(queries, left, right, "suggest_file")
            return self._run_frame(
                "suggest_nodes", queries, "queries", options, read_options, progress
            )
        target_side = side or ("left" if left is None else "right")
        schema = self._predictor.manifest.table_schema
        for name in ("candidates", "exclude"):
            options[name] = to_node_list(
                options[name], name, target_side, read_options, schema=schema
            )
        return self.run_operation("suggest_nodes", left=left, right=right, **options)

    def suggest_file(
        self,
        file: TableInput,
        output: FilePath,
        *,
        side: Side | None = None,
        candidates: Nodes | None = None,
        exclude: Nodes | None = None,
        k: int = 10,
        progress: ProgressCallback = int,
        **read_options: Unpack[ReadKwargs],
    ) -> BulkSummary:
        """Stream a file of queries to one with a row for each suggestion."""
        options = {"side": side, "candidates": candidates, "exclude": exclude, "k": k}
        return self._run_file("suggest_nodes", file, output, options, read_options, progress)
