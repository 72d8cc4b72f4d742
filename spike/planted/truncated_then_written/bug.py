"""Opening with "w" empties the file before anything is written."""

with open("state/notes.txt", "w") as file:
    file.write("pay rent\nwater the plants\n")
