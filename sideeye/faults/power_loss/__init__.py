"""Power loss: which recorded calls survive, under a model of the filesystem."""
