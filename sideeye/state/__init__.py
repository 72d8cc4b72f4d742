"""Snapshot, store, rebuild, guards and lock."""
