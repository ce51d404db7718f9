import pytest

from hyperset_core.io.importer import HypergraphImporter
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import Source
from hyperset_core.settings import Settings, load_settings
from hyperset_core.store.database import open_database


class Reader:
    """Reads inputs as an import does. Each is CSV text, a (name, content) tuple or a location."""

    def __init__(self, directory, database):
        self._directory = directory
        self._database = database

    def __call__(self, read_options=None, options=None, **inputs):
        sources = {}
        for input_name, location in inputs.items():
            if isinstance(location, str):
                location = f"{input_name}.csv", location
            if isinstance(location, tuple):
                file_name, content = location
                location = self._directory / file_name
                location.write_bytes(content if isinstance(content, bytes) else content.encode())
            sources[input_name] = Source(location, **read_options or {})
        importer = HypergraphImporter(self._database, "read", False, False)
        graph, self.summary = importer.read_graph(sources, ImportOptions(**options or {}))
        self.notes = "\n".join(importer.notes)
        return graph


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    return open_database(Settings(home=tmp_path_factory.mktemp("empty"), database_url=None))


@pytest.fixture
def reader(tmp_path, empty_store):
    return Reader(tmp_path, empty_store)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERSET_HOME", str(tmp_path / "home"))
    return open_database(load_settings())
