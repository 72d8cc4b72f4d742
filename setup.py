"""Build the supervisor as a cffi extension. Everything else is in pyproject.toml."""

from setuptools import setup

setup(
    cffi_modules=["csrc/build.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
