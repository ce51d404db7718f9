"""Running an operation on every row of a table: in this process, in others or on Ray."""
