"""Scoring, explaining and evaluating pairs in Python."""

from __future__ import annotations  # or Jupyter shows no signature that names a late import

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack, overload

from hyperset.api.runner import OperationRunner
from hyperset.api.sets import Sets, to_set_list
from hyperset.api.validation import (
    check_list_argument,
    check_prior,
    to_table_source,
)
from hyperset.arguments import (
    FileInput,
    FilePath,
    FrameLike,
    NodeSet,
    ReadKwargs,
    Record,
    TableInput,
)
from hyperset.inputs import check_read_options, is_frame_input
from hyperset_core.data.ragged import Floats
from hyperset_core.evaluation.holdout_evaluation import PairEvaluation
from hyperset_core.inference.catsetmat.explanations import PairExplanation
from hyperset_core.inference.catsetmat.interface import PairPrediction
from hyperset_core.vectors.sets import compute_score_matrix

if TYPE_CHECKING:  # Arrow is imported only to read or write a table
    from hyperset_core.batch.files import BulkSummary
    from hyperset_core.batch.job import ProgressCallback


class PairScoringMixin(OperationRunner):
    """The methods of `SetMatcher` that take complete pairs."""

    @overload
    def score[F: FrameLike](
        self,
        pairs: F,
        *,
        prior: float | None = None,
        progress: bool | ProgressCallback = False,
        helpers: int = 0,
        **read_options: Unpack[ReadKwargs],
    ) -> F: ...
    @overload
    def score(
        self, pairs: Iterable[Record], *, prior: float | None = None
    ) -> list[PairPrediction]: ...
    def score(
        self,
        pairs: Any,
        *,
        prior: float | None = None,
        progress: bool | ProgressCallback = False,
        helpers: int = 0,
        **read_options: Any,
    ) -> Any:
        """The chance that each pair is real, where a share `prior` of them is (by default, half).

        A frame comes back with the columns that `score_file` adds.
        """
        if is_frame_input(pairs):
            options = {"prior": prior, "helpers": helpers}
            return self._run_frame("score_pairs", pairs, "pairs", options, read_options, progress)
        check_list_argument(pairs, "pairs", read_options, "score_file")
        return self.run_operation("score_pairs", pairs=pairs, prior=prior)["predictions"]

    def score_file(
        self,
        file: TableInput,
        output: FilePath,
        *,
        prior: float | None = None,
        progress: ProgressCallback = int,
        helpers: int = 0,
        ray: str | None = None,
        **read_options: Unpack[ReadKwargs],
    ) -> BulkSummary:
        """Stream a file of pairs to .csv, .tsv, .jsonl or .parquet.

        `helpers` are extra processes for a long file. They need your script's work to be under
        `if __name__ == "__main__":`. `ray` is the address of a Ray cluster to score on instead.
        If this process is already connected to Ray, `ray` must be "auto" or that cluster's address,
        and the session stays open.
        """
        options = {"prior": prior, "helpers": helpers, "ray": ray}
        return self._run_file("score_pairs", file, output, options, read_options, progress)

    def score_matrix(
        self,
        lefts: Sets,
        rights: Sets,
        *,
        prior: float | None = None,
        **read_options: Unpack[ReadKwargs],
    ) -> Floats:
        """Each left set's score with each right one, as [lefts, rights]. NaN is no score."""
        check_read_options(self.score_matrix, read_options)
        check_prior(prior)
        schema = self._predictor.manifest.table_schema
        left_sets = to_set_list(lefts, "lefts", "left", read_options, "left", schema=schema).sets
        right_sets = to_set_list(
            rights, "rights", "right", read_options, "right", schema=schema
        ).sets
        return compute_score_matrix(self._predictor, left_sets, right_sets, prior)

    @overload
    def explain[F: FrameLike](
        self, left: F, *, prior: float | None = None, **read_options: Unpack[ReadKwargs]
    ) -> F: ...
    @overload
    def explain(
        self, left: NodeSet, right: NodeSet, *, prior: float | None = None
    ) -> PairExplanation: ...
    def explain(
        self,
        left: Any,
        right: NodeSet | None = None,
        *,
        prior: float | None = None,
        **read_options: Any,
    ) -> Any:
        """A pair's score, with each member's effect, the attention, and training pairs like it.

        A frame of pairs, in place of the two sets, comes back with a row for each member.
        """
        check_read_options(self.explain, read_options)
        if right is None and is_frame_input(left):
            return self._run_frame("explain_pair", left, "pairs", {"prior": prior}, read_options)
        return self.run_operation("explain_pair", left=left, right=right, prior=prior)

    def evaluate(
        self,
        pairs: FrameLike | Iterable[Record],
        *,
        seed: int = 0,
        **read_options: Unpack[ReadKwargs],
    ) -> PairEvaluation:
        """Measure on held-out pairs. Unless some have a false `label`, false ones are made."""
        if is_frame_input(pairs):
            return self.evaluate_file(to_table_source(pairs, "pairs", read_options), seed=seed)
        check_list_argument(pairs, "pairs", read_options, "evaluate_file")
        return self.run_operation("evaluate_pairs", pairs=pairs, seed=seed)

    def evaluate_file(
        self, file: FileInput, *, seed: int = 0, **read_options: Unpack[ReadKwargs]
    ) -> PairEvaluation:
        """As `evaluate`, on a file."""
        from hyperset_core.batch.job import attach_schema
        from hyperset_core.batch.request_readers import PairRequestReader

        source = attach_schema(to_table_source(file, "pairs", read_options), self._predictor)
        reader = PairRequestReader(source)
        return self.evaluate(reader.iter_labeled_pairs(), seed=seed)
