"""The `hyperset` command. Subcommands import their dependencies lazily, so `--help` is fast."""
