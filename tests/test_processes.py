"""The GAN recipes on two processes, as `torchrun` and `accelerate launch` start them."""

import json
import socket
import subprocess
import sys

import pytest
import toys

from minifs.runs import Run


def accelerate(*command):
    """Without `--multi_gpu` it would start one process, on a CPU too."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
    launch = [sys.executable, "-m", "accelerate.commands.launch", *options.split()]
    return subprocess.check_output([*launch, *map(str, command)], text=True, timeout=300)


@pytest.mark.parametrize("method", ["ghost", "amazingft"])
def test_a_gan_recipe_trains_and_resumes_on_two_processes(method, tmp_path):
    command = "-m", "minifs", "train", method, "--out", tmp_path, "--preset", "smoke"
    toys.on_two_processes(*command, "--steps", 2)
    assert json.loads(accelerate(*command, "--steps", 4, "--json"))["steps"] == 4  # one answer, not one from each
    log = Run(tmp_path).log()
    assert log["step"].tolist() == [1, 2, 3, 4] and log["discriminator"].gt(0).all()
