"""The table of commands, and turning errors into a message and an exit status."""

import importlib
import sys
from typing import Any

import click

from pool import __version__
from pool.cli.common import accept_workspace
from pool.cli.output import discard, say
from pool.errors import PoolError

INTERRUPTED = 130

# Each command's module is imported only when it is used: start-up is most of a small job's time.
_SECTIONS = {
    "Run": {"run": "submit", "exec": "submit", "batch": "batch", "cron": "cron"},
    "Jobs": {
        **dict.fromkeys(("jobs", "logs", "wait", "cancel", "resume"), "jobs"),
        "describe": "describe",
    },
    "Nodes": dict.fromkeys(("nodes", "doctor", "drain", "undrain"), "nodes"),
    "Operators": dict.fromkeys(("operators", "new", "restart"), "operators"),
    "The pool": {
        **dict.fromkeys(("init", "status", "events", "gc", "stop"), "workspace"),
        "top": "top",
        "usage": "usage",
        "serve": "serve",
        "tokens": "serve",
        "simulate": "simulate",
        "completion": "completion",
    },
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"pool.cli.{_MODULES[cmd_name]}")
        commands = (each for each in vars(module).values() if isinstance(each, click.Command))
        return accept_workspace(next(each for each in commands if each.name == cmd_name))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            import difflib

            near = difflib.get_close_matches(args[0].lower(), _MODULES, n=1)
            hint = f" Did you mean `pool {near[0]}`?" if near else ""
            ctx.fail(f"There is no command `{args[0]}`.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            commands = [self.get_command(ctx, name) for name in section]
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{c.name:10}", c.get_short_help_str(64)) for c in commands if c]
                )

    def invoke(self, ctx: click.Context) -> Any:
        # Both are caught here because click would report them as failures.
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            discard(sys.stdout)


@click.group("pool", _Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="pool %(version)s")
def pool() -> None:
    """Turn the machines you can SSH into into one batch computer.

    \b
      pool run wordcount --input book.txt
      pool nodes add m1 me@host
      pool exec --input photos/ --output small/ -- convert {input} {outdir}/{stem}.jpg
    """


accept_workspace(pool)


def exit_status() -> int:
    try:
        return pool.main(prog_name="pool", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except PoolError as error:
        say(str(error))
        return error.exit_status
    except OSError as error:
        say(f"{error.filename or 'pool'}: {error.strerror or error}.")
        discard(sys.stdout)
        return 1
