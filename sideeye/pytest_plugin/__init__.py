"""The pytest plugin."""

CONFIG_SUFFIX = ".sideeye.toml"
CASE_SUFFIX = ".sideeye.json"
