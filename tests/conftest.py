import json
import os
import pickle
import shlex
import uuid
from functools import cache

import hypothesis
import psycopg
import pytest
from filelock import FileLock
from typer.testing import CliRunner

from hyperset.cli.main import app
from hyperset.cli.options import format_flag
from hyperset.datasets import synthetic_dishes
from hyperset_core.errors import HypersetError
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.session import is_cuda_available
from hyperset_core.io.pairs import WIDE_FORMAT_ROLES, read_wide_pairs
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable
from hyperset_core.options import Device, MatchingPreset
from hyperset_core.settings import Settings
from hyperset_core.store.database import Database
from hyperset_training.catsetmat import pipeline
from hyperset_training.catsetmat.config import build_matcher_config
from hyperset_training.run import TrainingRun
from tests import small_configs
from tests.event_table import make_event_graph
from tests.file_log import make_file_events
from tests.postgres import run_postgres
from tests.support import write_jsonl
from tests.synthetic_graphs import make_node_graph, make_pair_graph, train_classifier

os.environ["HYPERSET_TEXT_ENCODER"] = "none"  # the encoder's tests name one explicitly
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not is_cuda_available():
        pytest.skip("NOT TESTED: needs a GPU")


@pytest.fixture(scope="session")
def postgres():
    """The socket directory of a Postgres server that all tests share."""
    with run_postgres() as server:
        yield server.directory


@pytest.fixture(scope="session")
def create_database(postgres):
    def create(name):
        with psycopg.connect(
            host=postgres, user="hyperset", dbname="postgres", autocommit=True
        ) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://hyperset@/{name}?host={postgres}"

    return create


@pytest.fixture
def local(tmp_path):
    """Settings for an empty SQLite installation."""
    return Settings(home=tmp_path / "home", database_url=None)


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request, local):
    if request.param == "sqlite":
        return local
    url = request.getfixturevalue("create_database")(f"test_{uuid.uuid4().hex}")
    return Settings(home=local.home, database_url=url)


@pytest.fixture
def database(settings):
    database = Database(settings)
    database.upgrade()
    yield database
    database.engine.dispose()


@pytest.fixture
def run(local, monkeypatch, tmp_path):
    """A function that runs a command line in this process and returns its JSON output.

    The working directory and the store start empty.
    """
    monkeypatch.setenv("HYPERSET_HOME", str(local.home))
    monkeypatch.delenv("HYPERSET_DATABASE_URL", raising=False)
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            result = CliRunner().invoke(app, [*shlex.split(line), "--json"], catch_exceptions=False)
        except HypersetError as error:
            raise type(error)(error.format_message(format_flag)) from error
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


@pytest.fixture(scope="session")
def dishes_file(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("data") / "dishes.jsonl", synthetic_dishes(600))


@pytest.fixture(scope="session")
def dishes(dishes_file):
    return read_wide_pairs(InputTable.open(Source(dishes_file), WIDE_FORMAT_ROLES)).graph


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """A decorator like `functools.cache`, whose results are shared by all xdist workers."""
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory if worker_id == "master" else base_directory.parent

    def decorate(compute):
        @cache
        def load_or_compute(*args):
            cache_path = shared_directory / "-".join(
                [compute.__qualname__.partition(".")[0], *map(str, args)]
            )
            with FileLock(f"{cache_path}.lock"):
                if not cache_path.exists():
                    cache_path.write_bytes(pickle.dumps(compute(*args)))
            return pickle.loads(cache_path.read_bytes())

        return load_or_compute

    return decorate


@pytest.fixture(scope="session")
def trained(dishes, once):
    """A cached function from a preset and variant to a set matcher's bundle and metrics."""

    @once
    def train(preset, variant):
        if (preset, variant) == ("default", None):
            config = build_matcher_config(MatchingPreset.DEFAULT)
            fit = pipeline.train_matcher(dishes, config, TrainingRun.from_seed(0, Device.CPU))
        else:
            fit = small_configs.train_matcher(
                dishes, small_configs.make_small_config(preset, variant), refit=variant is None
            )
        return fit.bundle, fit.metrics

    return lambda preset="default", variant=None: train(preset, variant)


@pytest.fixture(scope="session")
def file_matcher(once):
    """A set matcher trained on the log of `tests.file_log`."""

    @once
    def train():
        return small_configs.train_matcher(make_pair_graph(make_file_events())).bundle

    return Matcher(train(), Device.CPU)


@pytest.fixture(scope="session")
def classifier(once):
    """A cached function from a preset and layer count to a classifier's bundle and metrics."""

    @once
    def train(preset, layers):
        overrides = {"members": 6, "neighbours": 6, "hidden": 32} if preset == "paper" else {}
        return train_classifier(make_node_graph(), preset, layers=layers, **overrides)

    return lambda preset="default", layers=None: train(preset, layers)


@pytest.fixture(scope="session")
def every_branch(once):
    """A cached function that returns the bundle and metrics of an ensemble with all members."""

    @once
    def train():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("hyperset_training.dhgnn.trainer.MIN_MEMBER_GAIN", -float("inf"))
            return train_classifier(make_node_graph(), layers=3)

    return train


@pytest.fixture(scope="session")
def event_model(once):
    """A cached function from a task's name to the bundle and metrics for `tests.event_table`."""

    @once
    def train(task):
        return train_classifier(make_event_graph(task))

    return train
