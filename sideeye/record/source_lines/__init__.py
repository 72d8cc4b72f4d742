"""Where in the program a call was made."""
