"""The verdict of each model type and task, before the significance checks."""
