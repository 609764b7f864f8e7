"""Command line parsing. Each command's parser is built from its function's signature and docstring."""

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn, get_type_hints

from jsonargparse import ArgumentParser

from livestock_vision import __version__
from livestock_vision.cli.command_table import COMMANDS, Command
from livestock_vision.cli.option_types import get_argument_settings
from livestock_vision.errors import InputError

# A command with this parameter receives the options that its parser does not define, such as `--data.root`.
_CONFIG_OPTIONS_PARAMETER = "arguments"
_HELP_OPTIONS = ("-h", "--help")


class _BaseParser(ArgumentParser):
    """A parser that raises `InputError` instead of printing its usage and exiting."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class CommandParser(_BaseParser):
    """The parser of one command. It returns only the options that were given, so the function's defaults apply."""

    def __init__(self, command: Command) -> None:
        function = command.load_function()
        self.command = command
        self.annotations = get_type_hints(function)
        self.option_strings: list[str] = []
        self.accepts_config_options = _CONFIG_OPTIONS_PARAMETER in self.annotations
        super().__init__(prog=f"livestock {command.name}", description=command.summary)
        hidden_parameters: set[str | int] = {_CONFIG_OPTIONS_PARAMETER, *command.fixed_arguments}
        self.add_function_arguments(function, as_group=False, as_positional=True, skip=hidden_parameters)

    def add_argument(self, *names: str, **settings: Any) -> Any:
        """Add an argument. For a function parameter, replace jsonargparse's YAML syntax with the command line's."""
        parameter = names[0].removeprefix("--")
        if parameter in self.annotations:
            names, settings = self._adapt_parameter(parameter, names[0], settings)
        elif names != _HELP_OPTIONS:
            # jsonargparse also derives options from `**sections` and from parameters that accept an object. A command
            # line cannot use them, so they are not registered.
            return argparse.Action(names, parameter)
        self.option_strings += [name for name in names if name.startswith("-")]
        return super().add_argument(*names, **settings)

    def _adapt_parameter(
        self, parameter: str, name: str, derived_settings: dict[str, Any]
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        """Return the names and the `add_argument` keywords of a parameter that jsonargparse would add as `name`."""
        help_text = _format_help_text(derived_settings["help"], derived_settings.get("default"))
        settings = {"metavar": parameter.upper(), "help": help_text}
        syntax_settings = get_argument_settings(self.annotations[parameter])
        if not name.startswith("--"):
            return (name,), settings | syntax_settings

        settings |= {"dest": parameter, "default": argparse.SUPPRESS}
        if parameter == "config":
            return ("-c", name), settings | {"action": "append"}
        return (self.command.option_names.get(parameter, name),), settings | syntax_settings

    def format_help(self, *args: Any, **kwargs: Any) -> str:
        help_text = super().format_help(*args, **kwargs)
        if not self.accepts_config_options:
            return help_text
        from livestock_vision.cli.config_help import format_config_help

        return f"{help_text}\n{format_config_help(self.command.name)}\n"

    def parse_keyword_arguments(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Parse the words after the command name into keyword arguments for the command's function."""
        command_arguments, other_arguments = self._partition_arguments(arguments)
        if other_arguments and not self.accepts_config_options:
            option = other_arguments[0].partition("=")[0]
            suggestions = difflib.get_close_matches(option, self.option_strings, n=1)
            hint = f"Did you mean {suggestions[0]}?" if suggestions else f"See `{self.prog} --help`."
            raise InputError(f"Unknown option {option}. {hint}")

        keyword_arguments = self.parse_args(command_arguments).as_dict()
        if self.accepts_config_options:
            keyword_arguments[_CONFIG_OPTIONS_PARAMETER] = other_arguments
        return {**keyword_arguments, **self.command.fixed_arguments}

    def _partition_arguments(self, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
        """Separate this parser's arguments from the other long options and their values.

        jsonargparse does not implement `parse_known_args`.
        """
        command_arguments: list[str] = []
        other_arguments: list[str] = []
        expects_value = False
        for index, word in enumerate(arguments):
            if word == "--":
                command_arguments += arguments[index:]
                break
            name, separator, _ = word.partition("=")
            is_defined = name in self.option_strings
            is_other_option = name.startswith("--") and not is_defined
            if is_other_option or (expects_value and not is_defined):
                other_arguments.append(word)
            else:
                command_arguments.append(word)
            expects_value = is_other_option and not separator
        return command_arguments, other_arguments


def build_main_parser() -> ArgumentParser:
    """Build the parser of `livestock --help` and `livestock --version`, which imports no command."""
    command_lines = [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
    parser = _BaseParser(
        prog="livestock",
        usage="livestock COMMAND [OPTION ...]",
        description="\n".join(
            ["Segment, count and measure livestock in images and video.\n\ncommands:", *command_lines]
        ),
        epilog="`livestock COMMAND --help` lists the options of a command.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    return parser


def build_command_parser(command_name: str) -> CommandParser:
    if command_name not in COMMANDS:
        raise InputError(f"Unknown command {command_name}. The commands are {', '.join(COMMANDS)}.")
    return CommandParser(COMMANDS[command_name])


def parse_command_line(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return the command name and the keyword arguments for its function.

    Raises:
        InputError: If the command, an option or a value is invalid.
        SystemExit: After printing the help or the version.
    """
    command_name, *command_arguments = arguments
    if command_name.startswith("-"):
        build_main_parser().parse_args([command_name])
    return command_name, build_command_parser(command_name).parse_keyword_arguments(command_arguments)


def _format_help_text(description: str | None, default: object) -> str:
    help_text = " ".join((description or "").split())
    if isinstance(default, bool):
        help_text += f" (default: {str(default).lower()})"
    elif default not in (None, ()):
        help_text += f" (default: {default})"
    return help_text.replace("%", "%%")
