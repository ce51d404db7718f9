"""Set matching: CATSETMAT as published, and the default model that builds on it."""
