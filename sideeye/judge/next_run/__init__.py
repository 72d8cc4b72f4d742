"""Judge a world by running the operation on it again."""
