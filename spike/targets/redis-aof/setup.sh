#!/bin/sh
set -eu
. ./server.sh
start
cli mset cash 100 savings 50 >/dev/null
stop
