"""The only code that touches the C supervisor."""
