"""The judges that the user writes: the view and the check."""
