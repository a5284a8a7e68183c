"""The `muntin` command."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from io import TextIOWrapper
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from cyclopts import App, Parameter

import muntin
from muntin.cli.parameters import NUMBER_LIST_PARSERS, convert_to_cli_parameter
from muntin.commands.check import require_trainable
from muntin.report import text
from muntin.utils.arguments import reject_unused_options
from muntin.utils.console import log_message
from muntin.utils.errors import CheckFailedError, MuntinError


class _Command(NamedTuple):
    """How a command prints the result of its function."""

    format_result: Callable[[Any], object] | None = None
    """Returns what to print for the result. None prints nothing."""
    has_json: bool = False


_COMMANDS = {
    "demo": _Command(attrgetter("model")),
    "check": _Command(str, has_json=True),
    "train": _Command(attrgetter("model")),
    "predict": _Command(),
    "eval": _Command(str, has_json=True),
    "compare": _Command(str, has_json=True),
    "pick": _Command(str, has_json=True),
    "inspect": _Command(str, has_json=True),
    "export": _Command(attrgetter("file")),
    "verify": _Command(str),
    "serve": _Command(),
    "batch": _Command(str),
    "bench": _Command(str, has_json=True),
    "convert": _Command(str),
    "anchors": _Command(text.describe_anchors, has_json=True),
    "plugins": _Command(text.describe_stages, has_json=True),
    "schema": _Command(partial(json.dumps, indent=1)),
}
_JSON_PARAMETER = inspect.Parameter(
    "json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, Parameter(help="Print JSON.")]
)


def _create_handler(name: str, command: _Command) -> Callable[..., None]:
    """Wrap the function `muntin.NAME` for cyclopts, with the same options and help.

    Only the module that defines the function is imported until the handler is called.
    """
    function = getattr(import_module(f"muntin.{muntin.MODULES[name]}"), name)

    def run_command(*arguments: Any, **options: Any) -> None:
        """Call the function with the parsed `arguments` and `options`, and print its result."""
        prints_json = options.pop("json", False)
        if prints_json:
            reject_unused_options("with --json", markdown=options.get("markdown"))
        format_result = json.dumps if prints_json else command.format_result
        for parameter in options.keys() & NUMBER_LIST_PARSERS.keys():
            options[parameter] = NUMBER_LIST_PARSERS[parameter](options[parameter], parameter)
        if name == "predict":  # Without a format, the function yields the detections and prints nothing.
            options.setdefault("format", "jsonl")
        try:
            result = getattr(muntin, name)(*arguments, **options)
            if name == "check":  # The function reports untrainable labels in its result, and does not raise.
                require_trainable(arguments[0], result)
        except CheckFailedError as error:
            if format_result:
                print(format_result(error.result))
            raise
        if format_result:
            print(format_result(result))

    parameters = [convert_to_cli_parameter(parameter) for parameter in inspect.signature(function).parameters.values()]
    if command.has_json:
        parameters.append(_JSON_PARAMETER)
    run_command.__doc__ = function.__doc__
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


app = App(
    name="muntin",
    help=muntin.__doc__,
    # Rendering Markdown would take longer than all the rest of `--help`.
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
for index, (name, command) in enumerate(_COMMANDS.items()):
    app.command(_create_handler(name, command), name=name, sort_key=index)
app["plugins"].command(_create_handler("new_plugin", _Command(str)), name="new")


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, by default those of the process. An input error exits with status 1."""
    if isinstance(sys.stdout, TextIOWrapper):  # The console's encoding may lack characters of a class or file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect stdout, or the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (MuntinError, OSError) as error:
        log_message(f"Error: {error}")
        sys.exit(1)
