"""From a world to its violations, and the controls."""
