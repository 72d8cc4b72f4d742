#!/bin/sh
# Usage: git.sh setup [CORE_FSYNC] | add-then-commit | commit-all | view
set -eu
cd "$SIDEEYE_STATE_DIR"
# With GIT_DIR set, a damaged repository is not passed over for one further up.
export GIT_DIR="$PWD/.git" GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_AUTHOR_DATE=2021-02-03T04:05:06Z GIT_COMMITTER_DATE=2021-02-03T04:05:06Z
case $1 in
setup)
    git init -q -b main --template= .
    git config user.name user
    git config user.email user@example.invalid
    git config maintenance.auto false
    # Reflogs change no verdict, and multiply the worlds.
    git config core.logAllRefUpdates false
    [ $# -lt 2 ] || git config core.fsync "$2"
    echo flour > recipe.txt
    git add recipe.txt
    git commit -q -m "Start the recipe"
    echo yeast >> recipe.txt
    ;;
add-then-commit)
    git add recipe.txt
    git commit -q -m "Add yeast"
    ;;
commit-all)
    git commit -q -a -m "Add yeast"
    ;;
view)
    git fsck --no-dangling >&2
    exec git log --patch
    ;;
esac
