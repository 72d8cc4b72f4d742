"""Say what went wrong in a failing world, why, and how to cure it."""
