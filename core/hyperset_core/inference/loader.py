"""Creating a predictor from a bundle or a stored version. Only this module imports `format1`."""

from functools import partial
from typing import Any

from hyperset_core.bundle.cache import evict_bundle, fetch_bundle
from hyperset_core.bundle.format import Bundle
from hyperset_core.errors import StoreError, UnavailableError
from hyperset_core.format1.classifier import Format1Classifier
from hyperset_core.format1.matcher import Format1Matcher
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.inference.dhgnn.interface import NodeLookup
from hyperset_core.inference.predictor import Predictor
from hyperset_core.inference.session import check_device, start_on_device
from hyperset_core.inference.vocabulary import check_string_tables
from hyperset_core.options import Device
from hyperset_core.settings import Settings
from hyperset_core.store import nodes
from hyperset_core.store.database import Database
from hyperset_core.store.models import StoredVersion


def create_predictor(bundle: Bundle, device: Device, node_lookup: NodeLookup | None = None) -> Any:
    """Return the predictor for the model type and format of `bundle`, on `device`.

    A node classifier reads nodes that were stored after training through `node_lookup`.
    """
    is_format1 = bundle.manifest.format == 1
    if bundle.manifest.kind == "catsetmat":
        matcher_class = Format1Matcher if is_format1 else Matcher
        return matcher_class(bundle, device)
    classifier_class = Format1Classifier if is_format1 else Classifier
    return classifier_class(bundle, device, node_lookup)


def start_predictor(
    bundle: Bundle, device: Device, node_lookup: NodeLookup | None = None, is_trusted: bool = True
) -> Predictor:
    """Return a predictor for `bundle` that has made one prediction, to warm it up and verify it.

    Unless `is_trusted`, the bundle's arrays are validated and all of its graphs are loaded first.
    `device` and `node_lookup` are as for `create_predictor`.
    """
    if not is_trusted:
        _validate_bundle(bundle)

    def create_warm_predictor(selected_device: Device) -> Predictor:
        predictor: Predictor = create_predictor(bundle, selected_device, node_lookup)
        if not is_trusted:
            predictor.check_tables()
            predictor.sessions.load_all_graphs()
        predictor.warm_up()
        return predictor

    return start_on_device(device, create_warm_predictor)


def _validate_bundle(bundle: Bundle) -> None:
    """Raise `ValueError` if `bundle` has no metrics, a negative index or a corrupt string table."""
    if bundle.manifest.metrics is None:
        raise ValueError("its manifest has no metrics")
    for name, array in bundle.arrays.items():
        min_index = -1 if name == "shared_rows" else 0  # -1 marks an id on only one side
        if array.dtype.kind == "i" and (array < min_index).any():
            raise ValueError(f"its table {name!r} has a negative row index")
    check_string_tables(bundle.arrays)


def load_predictor(
    database: Database,
    settings: Settings,
    version: StoredVersion,
    load_all_graphs: bool = False,
    node_lookup: NodeLookup | None = None,
) -> Predictor:
    """Return a warmed-up predictor for `version`, whose bundle is fetched through the file cache.

    Unless `load_all_graphs` is true, each auxiliary graph is loaded on first use. `node_lookup`
    defaults to reading the version's hypergraph from `database`. Raises `UnavailableError` if the
    bundle cannot be loaded.
    """
    check_device(settings.device)
    if node_lookup is None and version.hypergraph_uid:
        node_lookup = partial(nodes.lookup_linked_nodes, database, version.hypergraph_uid)
    try:
        bundle = fetch_bundle(database, settings.cache_directory, version)
        predictor = start_predictor(bundle, settings.device, node_lookup)
        if load_all_graphs:
            predictor.sessions.load_all_graphs()
        return predictor
    except StoreError:
        raise
    except Exception as error:  # a corrupt bundle can raise any exception
        # Only the cached copy may be corrupt, so the next attempt fetches it again.
        evict_bundle(settings.cache_directory / version.checksum)
        raise UnavailableError(
            f"Cannot load version {version.version} of {version.model!r}: {error}"
        ) from error
