"""The pipelines, each a short list of named steps."""
