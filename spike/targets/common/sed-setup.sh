#!/bin/sh
set -eu
printf 'colour = amber\nretries = 3\nverbose = no\n' > "$SIDEEYE_STATE_DIR/app.conf"
