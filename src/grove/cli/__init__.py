"""The `grove` command."""
