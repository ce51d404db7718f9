"""The base class of both models: loading, saving, publishing, reporting and searching."""

from __future__ import annotations  # or Jupyter shows no signature that names a late import

import logging
import shutil
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from hyperset.api.runner import CLASS_NAMES_BY_MODEL_TYPE, OperationRunner
from hyperset.arguments import FilePath
from hyperset_core.data.hypergraph import Side
from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import ConflictError, InputError, StoreError
from hyperset_core.inference.audit import Audited, iterate_audit_examples
from hyperset_core.inference.dhgnn.stale_nodes import StaleNodeTracker, create_stale_node_tracker
from hyperset_core.inference.loader import load_predictor, start_predictor
from hyperset_core.inference.search import Search
from hyperset_core.inference.session import check_device
from hyperset_core.io.atomic_write import open_atomic
from hyperset_core.io.source import Source
from hyperset_core.options import Device, Promotion
from hyperset_core.registry import load_untrusted_bundle
from hyperset_core.settings import load_settings
from hyperset_core.store import nodes
from hyperset_core.store.database import Database, open_database
from hyperset_core.store.models import read_model_states, resolve_model

if TYPE_CHECKING:  # Arrow is imported only to read a table, and torch only to fit
    from hyperset.api.fitting import FitContext
    from hyperset_core.publisher import Publication
    from hyperset_training.report.verdict import Verdict

POLL_SECONDS = 1  # the minimum interval between checks of the store for changed nodes

logger = logging.getLogger("hyperset")


class Model(OperationRunner):
    """One version of a stored model, by default the live one. It stays at that version."""

    kind: ClassVar[str | None] = None

    # These two are None until a model that was fitted, or loaded from a file, is published.
    name: str | None = None
    version: int | None = None

    _database: Database | None = None
    _hypergraph_uid: str | None = None
    _fit_context: FitContext | None = None
    _stale_node_tracker: StaleNodeTracker | None = None
    _next_poll_time = 0.0  # by `time.monotonic`

    def __init__(
        self, name: str | None = None, version: int | None = None, device: str | None = None
    ) -> None:
        """`name` may be left out where there is only one model of this kind."""
        if not isinstance(name, str | None):
            raise InputError(f"Name a stored model. To train one, use {type(self).__name__}.fit.")
        settings = load_settings()
        settings.device = _parse_device(device)
        self._database = open_database(settings)
        model_state = resolve_model(read_model_states(self._database), self.kind, name)
        model_version = model_state.get_version(version)
        self.name = model_version.model
        self.version = model_version.version
        self._hypergraph_uid = model_version.hypergraph_uid
        self._predictor = load_predictor(self._database, settings, model_version)
        self._start_stale_node_tracker()

    @classmethod
    def load(cls, file: FilePath, device: str | None = None) -> Self:
        """Read a bundle that `save` or `hyperset models export` wrote. It needs no store."""
        selected_device = _parse_device(device)
        check_device(selected_device)
        model = cls.__new__(cls)
        # The bundle's arrays are memory-mapped, so the directory lives as long as the model.
        directory = Path(tempfile.mkdtemp(prefix="hyperset-"))
        remove_directory = weakref.finalize(model, shutil.rmtree, directory, ignore_errors=True)
        try:
            with Source(Path(file)).open("rb") as bundle_file:
                model._predictor = load_untrusted_bundle(
                    bundle_file, directory, selected_device, str(file)
                )
            model_type = model._predictor.manifest.kind
            if cls.kind not in (None, model_type):
                class_name = CLASS_NAMES_BY_MODEL_TYPE[model_type]
                raise InputError(f"{file} holds a {class_name}. Use {class_name}.load.")
        except BaseException:
            remove_directory()  # immediately, as a notebook keeps the traceback, and so the model
            raise
        return model

    @classmethod
    def _from_fit_context(cls, context: FitContext) -> Self:
        """Return an unpublished model. If its data is stored, it can look up nodes there."""
        model = cls.__new__(cls)
        node_lookup = None
        if context.entry:
            model._database = open_database(load_settings())
            model._hypergraph_uid = context.entry.uid
            node_lookup = partial(nodes.lookup_linked_nodes, model._database, context.entry.uid)
        model._fit_context = context
        model._predictor = start_predictor(context.fit.bundle, context.device, node_lookup)
        model._start_stale_node_tracker()
        return model

    def _start_stale_node_tracker(self) -> None:
        if self._database:
            self._poll_lock = threading.Lock()
            self._stale_node_tracker = create_stale_node_tracker(
                self._predictor, self._database, self._hypergraph_uid
            )

    def _poll_store(self) -> None:
        """Update a classifier's stale ids, at most once in `POLL_SECONDS`."""
        if not self._stale_node_tracker:
            return
        with self._poll_lock:
            if time.monotonic() >= self._next_poll_time:
                with suppress(StoreError):  # the model's tables still serve
                    self._stale_node_tracker.poll_store()
                self._next_poll_time = time.monotonic() + POLL_SECONDS

    def save(self, file: FilePath) -> None:
        """Write the model as one zip file. It holds training data, so guard it as such."""
        with open_atomic(Path(file), "wb") as bundle_file:
            self._predictor.bundle.pack(bundle_file)

    def publish(self, name: str, *, promote: bool | None = None) -> Publication:
        """Store the model as the next version of `name`.

        It goes live if it is measurably above chance and not clearly worse than the live version.
        `promote` overrides that. The reasons for a block, and any warnings, are also logged.
        """
        from hyperset_core.evaluation.acceptance import format_promote_hint
        from hyperset_core.publisher import Publisher

        bundle = self._predictor.bundle
        if self._fit_context and self._fit_context.promotion_target and promote is None:
            target_name, publisher = self._fit_context.promotion_target
            if name != target_name:
                raise InputError(
                    f"It was fitted to beat {target_name!r}. Publish it so, or pass promote."
                )
        else:
            if promote not in (True, False, None):
                raise InputError(f"promote should be True, False or None, got {promote!r}.")
            settings = load_settings()
            database = open_database(settings)
            promotion = Promotion.from_flag(promote)
            publisher = Publisher(database, settings, name, bundle.manifest.kind, promotion)
        publication = publisher.publish(bundle, self._hypergraph_uid)
        self.name = publication.model
        self.version = publication.version
        for warning in publication.warnings:
            logger.warning("Version %d of %r: %s", self.version, name, warning)
        if publication.live != self.version and publication.reasons:
            message = " ".join([*publication.reasons, format_promote_hint(name, self.version)])
            logger.warning("Version %d of %r is not live. %s", self.version, name, message)
        return publication

    def __reduce__(self) -> NoReturn:
        raise TypeError("A model cannot be pickled or copied. Use its save and load.")

    def __repr__(self) -> str:
        description = f"{self.name!r}, version={self.version}" if self.name else "not published"
        return f"{type(self).__name__}({description})"

    def _repr_html_(self) -> str | None:
        if not self._fit_context:
            return None
        from hyperset.api.notebook import render_summary_html
        from hyperset_training.report.summary import summarize_fit

        verdict = self.verdict
        warnings = (f"Warning: {warning}" for warning in verdict.warnings)
        blocks = [
            verdict.finding,
            *warnings,
            *summarize_fit(self._fit_context.fit),
            *self._fit_context.notes,
        ]
        return render_summary_html(repr(self), verdict.headline, blocks)

    @property
    def metrics(self) -> dict[str, Any]:
        """The figures that training reported. `figures` has them as attributes."""
        return self._predictor.manifest.metrics.model_dump()

    @property
    def table_schema(self) -> TableSchema:
        """How the training tables were read, which is also how this model reads its inputs."""
        return self._predictor.manifest.table_schema.model_copy(deep=True)

    @property
    def notes(self) -> list[str]:
        """What `fit` made of the data, such as the columns that it did not use."""
        return [*self._fit_context.notes, *self._fit_context.fit.notes] if self._fit_context else []

    @property
    def verdict(self) -> Verdict:
        """How good a model that `fit` gave is, against what, and how far to trust that."""
        fit = self._require_fit_context("verdict").fit
        from hyperset_training.report.verdict import build_verdict

        return build_verdict(fit)

    def report(self, file: FilePath | None = None) -> str:
        """The HTML report of a model that `fit` gave, which is also written to any `file`."""
        context = self._require_fit_context("report")
        from hyperset_training.report.page import render_report

        title = f"{self.name}, version {self.version}" if self.name else type(self).__name__
        html = render_report(context.fit, title, context.call_source)
        if file is not None:
            with open_atomic(Path(file), "wb") as report_file:
                report_file.write(html.encode())
        return html

    def search(self, text: str, *, side: Side | None = None, k: int = 10) -> Search:
        """Nodes whose ids hold the text, or else those that are spelled most like it."""
        return self.run_operation("search_nodes", text=text, side=side, k=k)

    def audit(self, k: int | None = None) -> list[Audited]:
        """The training pairs or labelled nodes, least believable first: all, or the first k."""
        if k is not None and not (isinstance(k, Integral) and k >= 0):
            raise InputError(f"k should be a whole number, or None for all, got {k!r}.")
        return list(islice(iterate_audit_examples(self._predictor), k))

    def _require_fit_context(self, attribute_name: str) -> FitContext:
        """Return the context of `fit`, or raise a `ConflictError` that names `attribute_name`."""
        if not self._fit_context:
            raise ConflictError(
                f"Only a model that fit gave has a {attribute_name}, as a bundle keeps no test "
                "examples. This one's figures are in metrics."
            )
        return self._fit_context

    def _check_has_embeddings(self) -> None:
        if self._predictor.manifest.format == 1:
            raise ConflictError("This model is of format 1, which has no vectors. Train it again.")


def _parse_device(name: str | None) -> Device:
    """Return the device `name`, or the configured device if `name` is None."""
    if name not in (None, *Device):
        raise InputError(f"device should be one of {', '.join(Device)}, got {name!r}.")
    return Device(name or load_settings().device)
