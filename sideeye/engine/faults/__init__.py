"""One object for each fault, over the pure `sideeye.faults`. `catalogue.py` lists them."""
