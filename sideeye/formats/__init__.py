"""Config, report, case, recording and bundle files."""
