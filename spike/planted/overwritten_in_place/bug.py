"""Each record is updated where it lies."""

import os

file = os.open("state/balances.txt", os.O_WRONLY)
os.pwrite(file, b"fig=070\n", 0)
os.pwrite(file, b"oat=130\n", 8)
