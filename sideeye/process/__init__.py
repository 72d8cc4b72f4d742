"""Spawn, contain and stop commands."""
