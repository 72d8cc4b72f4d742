"""The records go to a synced temporary file, which is renamed over the old one."""

import os

file = os.open("state/balances.tmp", os.O_WRONLY | os.O_CREAT, 0o644)
os.pwrite(file, b"fig=070\n", 0)
os.pwrite(file, b"oat=130\n", 8)
os.fsync(file)
os.rename("state/balances.tmp", "state/balances.txt")
directory = os.open("state", os.O_RDONLY)
os.fsync(directory)
