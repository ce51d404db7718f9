"""Publish a barely trained `paper` model, which runs as fast as a trained one.

Usage: python -m benchmarks.quick_paper HYPERGRAPH MODEL
"""

import sys

from hyperset_core.options import Device
from hyperset_core.settings import load_settings
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from hyperset_core.store.pairs import load_pairs
from hyperset_training.catsetmat.config import Node2VecConfig, PaperConfig
from hyperset_training.catsetmat.pipeline import train_matcher
from hyperset_training.run import TrainingRun

if __name__ == "__main__":
    database = open_database(load_settings())
    config = PaperConfig(node2vec=Node2VecConfig(walks=1, length=3), epochs=0)
    fit = train_matcher(
        load_pairs(database, sys.argv[1])[0], config, TrainingRun.from_seed(0, Device.CPU)
    )
    publish_bundle(database, sys.argv[2], fit.bundle)
