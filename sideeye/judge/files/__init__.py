"""The judge that needs no command: the file rules."""
