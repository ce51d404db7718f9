"""Conversion of typed columns and text to numeric features."""
