"""A tiny notes program with a planted bug, and its repair. `sideeye demo` explores a copy."""

import json
import os
import sys

DIRECTORY = "state"
PATH = os.path.join(DIRECTORY, "notes.json")
FIRST_NOTES = ["buy milk", "water the plants"]


def load() -> list[str]:
    with open(PATH) as file:
        return list(json.load(file))


def save(notes: list[str]) -> None:
    # The bug: "w" empties the file, and the notes are nowhere until the write arrives.
    with open(PATH, "w") as file:
        file.write(json.dumps(notes, indent=2) + "\n")


def save_safely(notes: list[str]) -> None:
    with open(PATH + ".tmp", "w") as file:
        file.write(json.dumps(notes, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(PATH + ".tmp", PATH)
    directory = os.open(DIRECTORY, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def check() -> None:
    try:
        notes = load()
    except (OSError, ValueError) as error:
        sys.exit(f"the notes cannot be read: {error}")
    if notes[: len(FIRST_NOTES)] != FIRST_NOTES:
        sys.exit("the first notes are gone")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["start"]:
            save(FIRST_NOTES)
        case ["add", note]:
            save([*load(), note])
        case ["add-safely", note]:
            save_safely([*load(), note])
        case ["check"]:
            check()
        case _:
            sys.exit("usage: notes.py start | add NOTE | add-safely NOTE | check")
