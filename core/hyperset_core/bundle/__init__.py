"""The model bundle that training exports and serving loads: its format, manifest and cache."""
