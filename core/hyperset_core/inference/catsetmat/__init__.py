"""Set matching: the `SetMatcher` interface, its current implementation, and its operations."""
