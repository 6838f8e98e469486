"""Help, version and argument errors."""

import pytest
from helpers.cli import run_cli, run_python

import fewparts


def test_version_option_prints_package_version():
    result = run_cli("--version")
    assert result.status == 0
    assert result.stdout == f"fewparts {fewparts.__version__}\n"


def test_help_lists_commands_that_all_have_help():
    _, command_lines = run_cli("--help").stdout.split("Commands:\n")
    commands = [line.split()[0] for line in command_lines.splitlines()]
    assert len(commands) == 14
    for command in commands:
        assert run_cli(command, "--help").stdout.startswith(f"Usage: fewparts {command} ")


def test_main_module_imports_no_numerical_library():
    code = "import sys, fewparts.cli.main; print({'numpy', 'numba', 'PIL'} & set(sys.modules))"
    assert run_python(code).strip() == "set()"


@pytest.mark.parametrize(
    ("command_line", "valid_choice"),
    [
        ("train data -o model --effort huge", "thorough"),
        ("detect model image --format pdf", "coco"),
        ("count model video --anchor head", "feet"),
        ("export model -o out --target z80", "wasm"),
    ],
)
def test_invalid_choice_gives_one_line_and_status_1(command_line, valid_choice):
    result = run_cli(*command_line.split())
    assert result.status == 1
    assert result.has_error_line(valid_choice)


def test_missing_argument_prints_usage():
    result = run_cli("detect")
    assert result.status == 2
    assert "Usage:" in result.stderr
