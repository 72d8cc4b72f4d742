"""What a test needs of the machine: missing, it skips for a user and fails under CI."""

import importlib.util
import os
import shutil

import pytest


def need(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_program(*names):
    for name in names:
        need(shutil.which(name), f"the program {name}")


def need_module(name):
    need(importlib.util.find_spec(name), f"the Python package {name}")


def need_root():
    need(os.geteuid() == 0, "root")
