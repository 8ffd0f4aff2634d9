"""A swap uploads each batch once and downloads it once."""

import pytest
import torch
from no_host import META, no_host


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.cpu(),
        lambda x: torch.ones(2).to(x),
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.tensor(1.0, device=x.device),
        lambda x: torch.cat([x, torch.eye(2)]),
        lambda x: x.copy_(torch.tensor(1.0)),
        lambda x: x[:, [0]],
        lambda x: x[torch.arange(2)],
        lambda x: x[x > 0],
        lambda x: float(x.sum()),
        lambda x: x.inverse(),
        lambda x: torch.linalg.solve(x, x),
    ],
)
def test_the_guard_sees_each_use_of_the_host(fault):
    x = torch.eye(2, device=META)
    with no_host():
        assert (torch.as_tensor(x)[:, 0].to(META, torch.half) * torch.tensor(2.0)).is_meta
        with pytest.raises(AssertionError):
            fault(x)
