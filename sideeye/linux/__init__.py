"""The kernel interfaces that the standard library lacks."""
