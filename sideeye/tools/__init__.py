"""The commands that explore nothing."""
