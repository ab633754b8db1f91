"""The `pipefit` command. Each public module here holds one `command`, and imports its work only when it runs."""

import importlib
import pkgutil
from typing import Any

import click

from pipefit.errors import EXIT_INTERRUPTED, UserError, needing_extra
from pipefit.repeated_options import reject_repeated_options


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        reject_repeated_options(ctx, args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with needing_extra("pipeline"):  # A command that needs another extra names it itself.
                return super().invoke(ctx)
        except UserError as error:
            click.echo(error, err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(EXIT_INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pipefit")
def main() -> None:
    """Prepare data, size steps and use models for a pipefit pipeline."""
