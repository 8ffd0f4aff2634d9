"""The GAN recipes on two processes, as `torchrun` starts them."""

import pytest
import toys

from minifs.runs import Run


@pytest.mark.parametrize("method", ["ghost", "amazingft"])
def test_a_gan_recipe_trains_and_resumes_on_two_processes(method, tmp_path):
    for steps in (2, 4):
        toys.on_two_processes("-m", "minifs", "train", method, "--out", tmp_path, "--preset", "smoke", "--steps", steps)
    log = Run(tmp_path).log()
    assert log["step"].tolist() == [1, 2, 3, 4] and log["discriminator"].gt(0).all()
