"""The `psan` command."""
