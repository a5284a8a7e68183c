"""No option is ignored, and no file is replaced unasked. The tests are generated from the commands' signatures.

An outcome is a command's result, its standard output, the files that it writes and what it asks of the libraries that
are replaced here. Messages on standard error are no part of it, so a warning does not count as an effect.
"""

import pytest

from muntin.cli.main import app
from support.command_runner import CommandRunner, get_parameters, identify_files
from support.option_cases import COMMANDS, INPUT_PARAMETERS, NUMBERING_PARAMETERS, OUTPUT_PARAMETERS, Input

COMMAND_NAMES = sorted({name for name in app if not name.startswith("-")} | {"new_plugin"})


def create_case(name, *values):
    marks = [pytest.mark.slow] if name in COMMANDS and COMMANDS[name].is_slow else []
    return pytest.param(name, *values, marks=marks, id="-".join([name, *values]))


OPTION_CASES = [
    create_case(name, option) for name in COMMAND_NAMES for option in get_parameters(name) if option != "overwrite"
]
MODE_CASES = [create_case(name, mode) for name, command in COMMANDS.items() for mode in command.modes]


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_parameter_has_a_case(name):
    parameters, command = get_parameters(name), COMMANDS[name]
    assert sorted(command.values) == sorted(parameters)
    path_parameters = {key for key, parameter in parameters.items() if "PathLike" in str(parameter.annotation)}
    assert path_parameters <= INPUT_PARAMETERS | OUTPUT_PARAMETERS
    arguments_in_modes = {key for arguments in command.modes.values() for key in arguments}
    assert OUTPUT_PARAMETERS & parameters.keys() <= arguments_in_modes


@pytest.mark.parametrize(("name", "option"), OPTION_CASES)
def test_option_changes_the_outcome_or_is_refused_in_every_mode(runner, name, option):
    command = COMMANDS[name]
    value = command.values[option]
    refusals, ignoring_modes, effective_modes = {}, [], []
    modes = command.modes | ({option: command.dedicated_modes[option]} if option in command.dedicated_modes else {})
    for mode, arguments in modes.items():
        is_in_mode = arguments.get(option) == value
        default = get_parameters(name)[option].default
        outcome = runner.run(name, arguments | {option: default if is_in_mode else value})
        if outcome.refusal is not None and not is_in_mode:
            assert outcome.files == runner.initial_files, f"{mode}: the refusal left files behind"
            refusals[mode] = outcome.refusal
        elif outcome == runner.get_baseline(name, mode):
            ignoring_modes.append(mode)
        else:
            effective_modes.append(mode)
    assert ignoring_modes == []
    assert effective_modes, f"the value is refused in every mode, which tests nothing: {refusals}"


@pytest.mark.parametrize(("name", "mode"), MODE_CASES)
def test_existing_output_is_replaced_only_with_overwrite(runner, name, mode):
    arguments = COMMANDS[name].modes[mode]
    outputs = OUTPUT_PARAMETERS & arguments.keys()
    has_overwrite = "overwrite" in get_parameters(name)
    if not outputs:
        assert not has_overwrite or runner.run(name, arguments | {"overwrite": True}).refusal
        return
    must_refuse = bool(outputs - NUMBERING_PARAMETERS)
    directory = runner.create_directory()
    assert runner.run(name, arguments, directory).refusal is None
    before = identify_files(directory)
    assert before

    second_outcome = runner.run(name, arguments, directory)
    assert before.items() <= identify_files(directory).items()
    assert second_outcome.refusal or not must_refuse

    if has_overwrite:
        before = identify_files(directory)
        refusal = runner.run(name, arguments | {"overwrite": True}, directory).refusal
        is_intact = before.items() <= identify_files(directory).items()
        assert is_intact == (refusal is not None), refusal

    for output in outputs:
        if isinstance(arguments[output], Input):
            continue
        user_file = runner.create_directory() / arguments[output]
        user_file.write_text("The user's own file.")
        assert runner.run(name, arguments, user_file.parent).refusal
        assert user_file.read_text() == "The user's own file."


def test_serve_rejects_network_host_without_token(runner):
    for host in ("0.0.0.0", "::", "0"):
        outcome = runner.run("serve", {"model": Input("model"), "host": host})
        assert "--allow-anonymous" in outcome.refusal
        assert not any(call.startswith("listen") for call in outcome.calls)


def test_cli_rejects_markdown_with_json(trained, cli):
    status, stdout, stderr = cli("inspect", trained.model, "--json", "--markdown")
    assert (status, stdout) == (1, "")
    assert "--markdown" in stderr
    assert "--json" in stderr


@pytest.fixture(scope="module")
def runner(tmp_path_factory, trained):
    return CommandRunner(tmp_path_factory, trained)
