"""The release's version; packaging reads it from here."""

VERSION = "2.0.0"
