"""Run commands on worlds, here or on a cluster."""
