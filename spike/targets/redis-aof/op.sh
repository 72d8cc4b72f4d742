#!/bin/sh
set -eu
. ./server.sh
start
printf '%s\n' multi 'decrby cash 30' 'incrby savings 30' exec | cli >/dev/null
echo "transfer saved"
cli bgrewriteaof >/dev/null
until cli info persistence | grep -q '^aof_rewrite_in_progress:0'; do sleep 0.01; done
stop
