import pytest
import torch

from minifs import UserError, devices


@pytest.mark.parametrize(("major", "dtype"), [(6, torch.float32), (7, torch.float16), (8, torch.bfloat16)])
def test_only_gpus_with_native_bf16_get_it(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 5))
    assert devices.fast_dtype.__wrapped__(torch.device("cuda")) == dtype


def test_a_cpu_without_bf16_stays_in_fp32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert devices.fast_dtype.__wrapped__(torch.device("cpu")) == torch.float32


def test_a_missing_device_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="no cuda"):
        devices.best_device("cuda")


def test_mixed_computes_in_16_bits_and_answers_in_32():
    def network(x):
        return x @ x, {"type": (x @ x).dtype}

    product, notes = devices.mixed(network, torch.eye(2), device=torch.device("cpu"), dtype=torch.bfloat16)
    assert (product.dtype, notes["type"]) == (torch.float32, torch.bfloat16)
