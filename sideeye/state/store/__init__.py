"""File contents and snapshots on disk."""
