"""A group of commands that imports a command's module only when the command is asked for."""

from collections.abc import Callable, Mapping
from functools import wraps
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_group

from hpcstack.api.guards import InvalidArgument


class LazyCommand(NamedTuple):
    target: str
    """As MODULE.NAME in this package: a function, or a Typer with commands of its own."""
    summary: str
    """The first paragraph of its help, which the list of commands shows without an import."""
    parser: str | None = None
    """The name of a TyperCommand in the same module, if it needs one."""


class LazyGroup(TyperGroup):
    """Its `commands` hold only names and summaries, and serve help, completion and suggestions."""

    table: ClassVar[Mapping[str, LazyCommand]]

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, command in self.table.items():
            self.add_command(TyperCommand(name, help=command.summary))
        self._listing = False

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if self._listing or cmd_name not in self.table:
            return super().get_command(ctx, cmd_name)
        return _load_command(cmd_name, self.table[cmd_name])

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        self._list_commands_with(super().format_commands, ctx, formatter)

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        return self._list_commands_with(super().shell_complete, ctx, incomplete)

    def _list_commands_with(self, method: Callable[..., Any], *arguments: Any) -> Any:
        self._listing = True
        try:
            return method(*arguments)
        finally:
            self._listing = False


def _load_command(name: str, command: LazyCommand) -> Any:
    module_name, attribute = command.target.split(".")
    module = import_module(f"{__package__}.{module_name}")
    target, holder = getattr(module, attribute), typer.Typer(rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name)
    else:
        holder.command(name, cls=getattr(module, command.parser) if command.parser else None)(target)
    loaded = get_group(holder).commands[name]
    for each in loaded.commands.values() if isinstance(loaded, TyperGroup) else [loaded]:
        each.callback = each.callback and _with_usage_errors(each.callback)
        _refuse_second_file(each)
    return loaded


def _refuse_second_file(command: Any) -> None:
    """The parser would keep the last in silence, and the command would act on that cluster alone."""
    option = next((param for param in command.params if "--file" in param.opts), None)
    if option is None or option.multiple:
        return
    parse_args = command.parse_args

    def parse_checked(ctx: Any, args: list[str]) -> Any:
        *_, given = command.make_parser(ctx).parse_args(list(args))
        if given.count(option) > 1 and not ctx.resilient_parsing:
            reason = "This command takes one. To lay one spec over another, use `extends`."
            raise typer.BadParameter(reason, ctx, param_hint="--file")
        return parse_args(ctx, args)

    command.parse_args = parse_checked


def _with_usage_errors(callback: Callable[..., Any]) -> Callable[..., Any]:
    """An argument that the API refuses ends as one that the parser refuses: with the usage, and status 2."""

    @wraps(callback)
    def call(**arguments: Any) -> Any:
        try:
            return callback(**arguments)
        except InvalidArgument as error:
            raise typer.BadParameter(error.reason, param_hint=error.flag) from None

    return call
