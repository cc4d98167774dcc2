"""What shows only in a process of its own, and what every command has in common."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time

import click
import pytest

from nearkin.cli import main
from nearkin.cli.common import console

NAMES = main.list_commands(click.Context(main))


def start(line, before="", **settings):
    script = f"import sys\n{before}\nfrom nearkin.cli import main\nmain()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, *shlex.split(line)], **pipes | settings)


@pytest.mark.parametrize("line", ["--help", "fit --help"])
def test_help_has_examples_and_needs_no_numpy(line):
    out, err = start(line, "sys.modules['numpy'] = sys.modules['polars'] = None").communicate()
    assert ("Examples:" in out, err) == (True, "")


@pytest.mark.parametrize("name", NAMES)
def test_the_examples_in_the_help_use_real_options(name):
    command = main.get_command(click.Context(main), name)
    known = {option for parameter in command.params for option in parameter.opts}
    used = set(re.findall(r" (--?[a-z][\w-]*)", command.epilog))
    assert used
    assert used <= known


@pytest.mark.usefixtures("folder")
def test_the_main_job_needs_neither_pandas_nor_pyarrow_nor_a_utf8_locale():
    before = (
        "sys.modules['pandas'] = sys.modules['pyarrow'] = None\nfrom nearkin.cli import main\n"
        "main('fit sales.csv -t price -k 3 -o m.nk'.split(), standalone_mode=False)"
    )
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = start("predict m.nk new.csv --keep town", before, env=ascii_only, encoding="utf-8")
    out, err = process.communicate()
    assert (process.returncode, ",Köln," in out) == (0, True), err


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_no_file(folder, sent, status):
    header, body = (folder / "new.csv").read_bytes().split(b"\n", 1)
    (folder / "new.csv").write_bytes(header + b"\n" + body * 20_000)
    before = sorted(os.listdir())
    handle = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = start("predict plain.nk new.csv -o out.csv", handle)
    while sorted(os.listdir()) == before and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, sorted(os.listdir())) == (status, before)


@pytest.mark.usefixtures("folder")
def test_a_closed_pipe_ends_quietly():
    process = start("predict plain.nk new.csv")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.usefixtures("folder")
def test_a_full_disk_is_a_message(run):
    assert "No space left" in run("predict plain.nk new.csv -o /dev/full", 1).err


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("fit sales.csv -t price -k 3 -o ./sales.csv", "sales.csv"),
        ("fit sales.csv -t price -k 3 -o new.csv", "new.csv"),
        ("predict plain.nk new.csv -o link.csv", "new.csv"),
        ("predict plain.nk new.csv -o auto.nk", "auto.nk"),
        ("similar sales.csv -o sales.csv", "sales.csv"),
        ("evaluate plain.nk new.csv -o plain.nk", "plain.nk"),
    ],
)
def test_only_force_replaces_an_input_or_a_file_of_another_sort(run, folder, line, victim):
    (folder / "link.csv").symlink_to("new.csv")
    before = (folder / victim).read_bytes()
    assert "--force" in run(line, 1).err
    assert (folder / victim).read_bytes() == before
    run(f"{line} --force")
    assert (folder / victim).read_bytes() != before


def test_compiling_is_announced_once(capsys):
    from numba import njit

    with console.reporting():
        assert njit(lambda x: x + 1)(1) + njit(lambda x: x + 2)(1) == 5
    assert capsys.readouterr().err.count("Compiling") == 1
