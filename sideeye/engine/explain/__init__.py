"""The steps that only a FAIL pays for."""
