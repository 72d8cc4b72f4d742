"""A real directory that is read into a tree, and moved from tree to tree."""
