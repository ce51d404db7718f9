"""Hypergraphs and model versions in SQLite or Postgres."""
