import platform
from types import SimpleNamespace

import pytest
import torch
from commands import answer, refusal
from no_host import on_meta

from minifs import UserError, devices
from minifs.methods import amazingft, ghost, liae


@pytest.mark.parametrize(
    ("name", "major", "dtype"),
    [
        ("Tesla P100", 6, torch.float32),
        ("Tesla T4", 7, torch.float16),
        ("NVIDIA GeForce GTX 1660 Ti", 7, torch.float32),
        ("NVIDIA T1000", 7, torch.float32),
        ("NVIDIA A100", 8, torch.bfloat16),
        ("gfx906:sramecc+:xnack-", 9, torch.float32),
        ("gfx90a:sramecc+:xnack-", 9, torch.bfloat16),
        ("gfx1030", 10, torch.float32),
        ("gfx1100", 11, torch.bfloat16),
    ],
)
def test_a_gpu_gets_only_a_16_bit_type_that_it_computes_in(monkeypatch, name, major, dtype):
    monkeypatch.setattr(torch.version, "hip", "6.4" if name.startswith("gfx") else None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(gcnArchName=name))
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


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("MINIFS_DEVICE", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a card")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"])
    monkeypatch.setattr(devices, "_automatic", devices._automatic.__wrapped__)


@pytest.mark.parametrize(
    ("capability", "kind"), [((6, 1), "cpu"), ((7, 0), "cpu"), ((7, 5), "cuda"), ((8, 9), "cuda"), ((13, 0), "cuda")]
)
def test_a_card_without_kernels_is_passed_over_and_the_choice_is_told(gpu, monkeypatch, capsys, capability, kind):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert devices.best_device().type == kind
    assert ("Using cuda: a card" if kind == "cuda" else "Not using cuda") in capsys.readouterr().err


@pytest.mark.parametrize(("version", "kind"), [("2.9.1", "cpu"), ("2.13.0", "cpu"), ("2.14.1", "mps")])
def test_mps_is_used_from_torch_2_14(gpu, monkeypatch, version, kind):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
    assert devices.best_device().type == kind


def test_one_choice_keeps_a_whole_command_off_the_gpu(gpu, monkeypatch, tmp_path):
    """The card is a mock, so any network that went to it would fail."""
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (8, 0))
    answer(f"avatars --people 1 --each 1 --size 128 --out {tmp_path}")
    face = tmp_path / "0" / "0.png"
    line = f"swap {face} --model ghost --restorer restorer --source {face} --out {tmp_path / 'swap.png'}"
    assert answer(f"{line} --device cpu")["swapped"] == 1
    assert "Did you mean 'cuda'" in refusal(f"{line} --device cude")


@pytest.mark.parametrize("method", [liae, ghost, amazingft])
def test_a_training_on_the_cpu_keeps_its_experts_there(tmp_path, method):
    with on_meta():  # whose answers could not be read
        assert method.train(tmp_path, preset="smoke", steps=1, device="cpu").step == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_a_large_tensor_reuses_the_pages_of_the_last():
    import resource

    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        bytearray(2**26)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with devices.reusing_memory():
        assert min(faults() for _ in range(3)) < 16  # of 16,384 pages, or 32 huge ones
