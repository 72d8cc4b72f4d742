"""`sideeye mcp`."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec

from sideeye.cli.command import command
from sideeye.model.refusal import Reason, refuse


@command(example="SIDEEYE_MCP_ROOT=$PWD sideeye mcp")
def mcp() -> int:
    """Serve explore, preflight, replay and evidence to an agent.

    Speaks the Model Context Protocol on stdio. Tools take only paths inside SIDEEYE_MCP_ROOT.
    """
    from sideeye.cli.runs import require_linux

    require_linux({})

    from sideeye.mcp.settings import read_settings

    settings = read_settings(os.environ)
    _require_sdk(sys.version_info[:2])

    from sideeye.mcp.server import serve

    serve(settings)
    return 0


def _require_sdk(python: tuple[int, int]) -> None:
    if python < (3, 11):
        raise refuse(
            Reason.ENVIRONMENT,
            f"the MCP SDK needs Python 3.11 or later, and this is {python[0]}.{python[1]}",
            "install sideeye with its mcp extra under a newer Python",
        )
    if find_spec("mcp") is None:
        raise refuse(
            Reason.ENVIRONMENT,
            "the MCP SDK is not installed",
            "install the mcp extra: in sideeye's checkout, run `pip install '.[mcp]'`",
        )
