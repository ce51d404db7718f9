"""Candidate retrieval: finding the training records, nodes and sets that suit a query."""
