"""The training half of each task: label inputs, loss, validation score, calibration and output."""
