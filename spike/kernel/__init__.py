"""Check the power-loss models against real filesystems."""
