#!/bin/sh
set -eu
. ./server.sh
start
cli mget cash savings
stop
