"""What all subcommands share: flags in sections, an example, and a program after `--`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import click

from sideeye.cli import console
from sideeye.cli.values import FILE

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_IN_PROGRAM = "sideeye.in_program"


class Flag(click.Option):
    def __init__(self, *names: str, section: str = "Options", **settings: Any) -> None:
        super().__init__(names, **settings)
        self.section = section


def given(flags: Iterable[Flag], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those flags that were on the command line, by parameter name."""
    found = {}
    for flag in flags:
        value = values.get(flag.name or "")
        switched_off = value is False and not flag.secondary_opts
        if value is not None and value != () and not switched_off:
            found[flag.name or ""] = value
    return found


def _show_help(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        context.exit(console.deliver(context.get_help() + "\n"))


HELP = Flag(
    "-h",
    "--help",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_help,
    help="Show this help.",
)


class Command(click.Command):
    """Its callback returns the exit code. Its epilog is the example, printed as it is."""

    takes_program = False
    """Whether the words after `--` are a program, passed to the callback as `program`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not self.takes_program:
            return super().parse_args(ctx, args)
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["program"] = tuple(args[cut + 1 :])
        ctx.meta[_IN_PROGRAM] = "--" in args
        return rest

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if ctx.meta.get(_IN_PROGRAM):
            return FILE.shell_complete(ctx, HELP, incomplete)
        return super().shell_complete(ctx, incomplete)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return super().collect_usage_pieces(ctx) + ["[-- CMD ARG...]"] * self.takes_program

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for flag in self.params:
            if isinstance(flag, Flag) and (row := flag.get_help_record(ctx)):
                sections.setdefault(flag.section, []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for line in (self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")


def command(
    *params: click.Parameter, example: str, takes_program: bool = False
) -> Callable[[Callable[..., int]], Command]:
    def make(callback: Callable[..., int]) -> Command:
        made = Command(
            callback.__name__,
            callback=callback,
            params=[*params, HELP],
            help=callback.__doc__,
            epilog=example,
            add_help_option=False,
        )
        made.takes_program = takes_program
        return made

    return make
