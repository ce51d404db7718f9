"""Baseline models, and their comparison with the main models on identical splits."""
