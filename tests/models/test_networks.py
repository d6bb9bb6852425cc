import logging

import numpy as np
import pytest
import torch

from tests.models.fake_cuda import driver, fake_gpu
from tillwise.errors import InputError
from tillwise.models import networks
from tillwise.models.networks import CPU, choose_device, seeded


@pytest.fixture(autouse=True)
def unwarned():
    networks._warn_once.cache_clear()


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        ({"available": False}, "driver 580"),
        ({"capability": (7, 0)}, "the GPU is sm_70"),
        ({"capability": (11, 0)}, "the GPU is sm_110"),
        ({"available": False, "cuda": None}, "the CPU build"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_passed_over_with_the_reason(host, reason, caplog):
    with driver(**host), caplog.at_level(logging.WARNING):
        assert choose_device("cpu") == CPU and not caplog.messages
        assert choose_device("auto") == choose_device("auto") == CPU
        with pytest.raises(InputError, match=reason):
            choose_device("cuda")
    assert [reason in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "host",
    [{"capability": (7, 5)}, {"capability": (8, 9)}, {"capability": (12, 1)}, {"built_for": ["compute_80"]}],
)
def test_auto_takes_a_gpu_that_torch_has_kernels_for(host):
    with driver(**host):
        assert choose_device("auto").type == "cuda"


def test_a_machine_with_no_gpu_is_told_nothing(caplog, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with driver(available=False, count=0):
        assert choose_device("auto") == CPU
    assert not caplog.messages


def test_seeding_the_cpu_leaves_alone_a_gpu_whose_driver_is_too_old():
    before, expected = torch.get_rng_state(), torch.rand(3, generator=torch.Generator().manual_seed(7))
    with driver(available=False), seeded(7):
        assert torch.equal(torch.rand(3), expected)
    assert torch.equal(torch.get_rng_state(), before)


def test_seeding_a_gpu_gives_its_state_back():
    with fake_gpu():
        with seeded(7, choose_device("cuda")):
            torch.cuda.manual_seed.assert_called_once_with(7)
        assert torch.cuda.set_rng_state.call_args.args[0] is torch.cuda.get_rng_state.return_value


def test_the_fake_gpu_refuses_what_cuda_does():
    with fake_gpu():
        there = torch.as_tensor(np.ones((2, 2), np.float32), device="cuda")
        with pytest.raises(RuntimeError, match="same device"):
            there[0].exp() + torch.arange(2)
        with pytest.raises(RuntimeError, match="same device"):
            torch.nn.Linear(2, 2)(there)
        with pytest.raises(TypeError, match="to numpy"):
            there.sum(0).numpy()
        assert torch.nn.Linear(2, 3).to("cuda")(there).detach().cpu().numpy().shape == (2, 3)
