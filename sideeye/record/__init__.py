"""Run an operation and return a recording; the oracles."""
