#!/bin/sh
set -eu
cd "$SIDEEYE_STATE_DIR"
gdbmtool --norc --newdb phones.gdbm store office 555-0101
gdbmtool --norc phones.gdbm store workshop 555-0102
