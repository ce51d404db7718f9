"""Measuring a live model on the records that were stored since its training."""
