#!/bin/sh
# The server starts, and holds rows 1..k for some k that covers every acknowledged commit.
set -eu
. ./server.sh
rm -f "$data/postmaster.pid"  # an empty one stops the server
PG_FLAGS="-c fsync=off" start
got=$(sql -c "SELECT count(*), coalesce(max(n), 0) FROM t WHERE pad = repeat('x', 1500)")
stop QUIT || :
acked=$(grep -c '^ack' "$SIDEEYE_OUTPUT" || :)
[ "${got%|*}" = "${got#*|}" ] && [ "${got%|*}" -ge "$acked" ] || { echo "acked $acked, count|max is $got" >&2; exit 1; }
