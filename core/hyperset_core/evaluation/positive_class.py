"""The choice of the class that a multiclass model's thresholds are for."""

from dataclasses import replace

from hyperset_core.bundle.manifest import ClassifierManifest, Manifest
from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.data.labels import LabelConverter, count_classes, sort_classes
from hyperset_core.errors import InputError, Option
from hyperset_core.options import Task


def assign_positive_class(
    graph: NodeHypergraph, requested_class: str | None, live: Manifest | None
) -> NodeHypergraph:
    """Return `graph` with `schema.positive_class` set to the first of these that is a class of it.

    They are `requested_class`, the schema's, that of the version `live`, and the rarer of two.
    Raises `InputError` if `requested_class` is not a class of `graph`.
    """
    schema = graph.schema
    if schema.task not in (None, Task.MULTICLASS):
        if requested_class is not None:
            raise InputError(
                t"{Option('positive_class')} is for the multiclass task, and this one is "
                t"{schema.task.value}. Omit it."
            )
        return graph
    class_sizes = count_classes((node.label for node in graph.nodes), schema.task)
    classes = sort_classes(class_sizes)
    candidates = [schema.positive_class]
    if requested_class is not None:
        converted_class = LabelConverter(classes, schema.label_type).convert_label(requested_class)
        if converted_class not in class_sizes:
            raise InputError(
                t"{Option('positive_class')}: {requested_class!r} is not one of the classes: "
                t"{', '.join(classes)[:200]}."
            )
        candidates.insert(0, converted_class)
    if isinstance(live, ClassifierManifest):
        candidates.append(live.positive_class)
    if len(classes) == 2:
        candidates.append(min(classes, key=class_sizes.__getitem__))
    positive_class = next((name for name in candidates if name in class_sizes), None)
    return replace(graph, schema=schema.model_copy(update={"positive_class": positive_class}))
