#!/bin/sh
set -eu
cd "$SIDEEYE_STATE_DIR"
sqlite3 -init /dev/null bank.db >/dev/null <<END
PRAGMA journal_mode = WAL;
CREATE TABLE account(name TEXT PRIMARY KEY, balance INTEGER);
CREATE TABLE transfer(payer TEXT, payee TEXT, amount INTEGER);
INSERT INTO account VALUES ('cash', 100), ('savings', 100);
END
