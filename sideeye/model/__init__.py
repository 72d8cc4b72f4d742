"""The values that every other package speaks in. Pure: nothing here does I/O."""
