"""Holdout metrics and promotion checks, shared by training and `hyperset evaluate`."""
