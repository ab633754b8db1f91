"""Rejects a single-value option that is given twice. click would keep the last value and discard the others."""

import sys
from collections import Counter
from collections.abc import Sequence

import click


def reject_repeated_options(context: click.Context, arguments: Sequence[str]) -> None:
    """Checks `arguments` against `context.command` and its subcommands. Other usage errors are left to click."""
    command = context.command
    try:
        _, remaining_arguments, occurrences = command.make_parser(context).parse_args(list(arguments))
    except click.UsageError:
        return
    for option, occurrence_count in Counter(occurrences).items():
        is_single_value = isinstance(option, click.Option) and not (option.multiple or option.count or option.is_flag)
        if is_single_value and occurrence_count > 1:
            name = max(option.opts, key=len)
            raise click.UsageError(f"{name} was given {occurrence_count} times, but takes one value.", context)
    if isinstance(command, click.Group) and remaining_arguments:
        name, *subcommand_arguments = remaining_arguments
        if subcommand := command.get_command(context, name):
            reject_repeated_options(click.Context(subcommand, context, name), subcommand_arguments)


def check_program_options() -> None:
    """Checks `sys.argv` from inside a running click command, such as a project's runner. Otherwise does nothing."""
    if context := click.get_current_context(silent=True):
        reject_repeated_options(context.find_root(), sys.argv[1:])
