"""A message's remedy is worded as an option, and the user's own text is left alone."""

import ast
from pathlib import Path

import click
import pytest

import nearkin
from nearkin._utils.errors import Setting
from nearkin.cli import main
from nearkin.cli.common.wording import as_option


@pytest.mark.parametrize(
    ("name", "value", "option"),
    [
        ("columns", {"a": "ignore", "b c": "ignore"}, "--ignore 'a,b c'"),
        ("columns", {"a,b": "ignore", "c": "ignore"}, "--ignore a,b --ignore c"),
        ("columns", {"zip}": "category"}, "--kind 'zip}=category'"),
        ("columns", {"g": {"kind": "ordered", "levels": ["lo", "hi"]}}, "--levels g=lo,hi"),
        ("columns", {"g": {"match_case": True}}, """--columns '{"g": {"match_case": true}}'"""),
        ("columns", {"d": {"date_order": "dmy"}}, "--date-order dmy"),
        ("gaps", "NA", "--gap NA"),
        ("task", "regression", "--task value"),
        ("as_of", ..., "--as-of"),
        ("n_neighbors", 5, "k=5"),
    ],
)
def test_a_setting_is_worded_as_its_option(name, value, option):
    assert as_option(Setting(name, value)) == option


def test_every_setting_in_the_source_is_worded_as_a_real_option():
    context = click.Context(main)
    commands = [main.get_command(context, name) for name in main.list_commands(context)]
    real = {option for command in commands for one in command.params for option in one.opts}
    names = {
        node.args[0].value
        for path in Path(nearkin.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") == "Setting"
        and isinstance(node.args[0], ast.Constant)
    }
    options = {word for name in names if (word := as_option(Setting(name))).startswith("-")}
    assert options
    assert options <= real


@pytest.mark.usefixtures("folder")
def test_text_that_looks_like_an_argument_is_not_rewritten(run):
    assert "'n_samples=x'" in run("fit sales.csv -t n_samples=x", 1).err
