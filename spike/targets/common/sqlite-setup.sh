#!/bin/sh
# Usage: sqlite-setup.sh JOURNAL_MODE
set -eu
sqlite3 -init /dev/null "$SIDEEYE_STATE_DIR/bank.db" >/dev/null <<END
PRAGMA journal_mode = $1;
CREATE TABLE account(name TEXT PRIMARY KEY, balance INTEGER);
CREATE TABLE transfer(payer TEXT, payee TEXT, amount INTEGER);
INSERT INTO account VALUES ('cash', 100), ('savings', 100);
END
