"""Run a command line in this process, which spares a start-up each time."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

from minifs import cli


def minifs(line):
    """The exit status, standard output and standard error."""
    with (
        patch("sys.argv", ["minifs", *shlex.split(line)]),
        patch("signal.signal"),  # the test process keeps its own handlers
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stopped,
    ):
        cli.main()
    return stopped.value.code, out.getvalue(), err.getvalue()


def answer(line):
    status, out, err = minifs(f"{line} --json")
    assert status == 0, err
    return json.loads(out)


def refusal(line):
    """The one message of a command that must be refused."""
    status, out, err = minifs(line)
    assert (status, out, err.count("Error: ")) == (2, "", 1), err
    return err[err.index("Error: ") :]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
