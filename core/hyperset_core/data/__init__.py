"""In-memory hypergraphs, ids and ragged arrays."""
