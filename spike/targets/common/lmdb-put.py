"""Store two records in one transaction, with the flags named as arguments.

mdb_load cannot set them, so this calls the library.
"""

import ctypes
import os
import sys

FLAGS = {"NOSYNC": 0x10000, "NOMETASYNC": 0x40000}


class Value(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("data", ctypes.c_char_p))


def call(name, *arguments):
    if code := getattr(lmdb, name)(*arguments):
        sys.exit(f"{name} returned {code}")


lmdb = ctypes.CDLL("liblmdb.so.0")
environment, transaction, database = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint()
flags = sum(FLAGS[name] for name in sys.argv[1:])
call("mdb_env_create", ctypes.byref(environment))
call("mdb_env_open", environment, os.environb[b"SIDEEYE_STATE_DIR"], flags, 0o644)
call("mdb_txn_begin", environment, None, 0, ctypes.byref(transaction))
call("mdb_dbi_open", transaction, None, 0, ctypes.byref(database))
for record in ((b"apples", b"40"), (b"plums", b"25")):
    key, value = (ctypes.byref(Value(len(data), data)) for data in record)
    call("mdb_put", transaction, database, key, value, 0)
call("mdb_txn_commit", transaction)
lmdb.mdb_env_close(environment)
