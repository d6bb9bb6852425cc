"""What the torch models share: the device, seeding, and weights as plain arrays."""

import logging
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features

from tillwise.data.state import Arrays
from tillwise.errors import InputError

Network = TypeVar("Network", bound=torch.nn.Module)
CPU = torch.device("cpu")
_DRIVERS = {"12": 525, "13": 580}  # the first of NVIDIA's drivers to run each major release of CUDA


def choose_device(wanted: str) -> torch.device:
    """Give the device for a `device` setting. Where `auto` passes over a GPU, it says why."""
    if wanted == "cpu":
        return CPU
    if not (fault := _gpu_fault()):
        # From 2.13, torch builds some of its CUDA operations with a C compiler, which a host may lack.
        if native := getattr(torch.backends, "python_native", None):
            native.disable_dispatch_keys("CUDA")
        return torch.device("cuda")
    if wanted == "cuda":
        raise InputError(f"device is cuda, but there is no GPU to use: {fault}. Set device=cpu or auto.")
    if torch.cuda.device_count() or shutil.which("nvidia-smi"):
        _warn_once(f"Training on the CPU, because {fault}.")
    return CPU


def _gpu_fault() -> str | None:
    """Say why torch cannot train on a GPU here, if it cannot."""
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        if torch.version.hip or _has_kernels(major, minor):
            return None
        built = ", ".join(torch.cuda.get_arch_list())
        return f"the GPU is sm_{major}{minor}, and this build of torch has kernels only for {built}"
    if not (cuda := torch.version.cuda):
        return "this is the CPU build of torch"
    if not torch.cuda.device_count():  # it counts even the GPUs that CUDA cannot start
        return "torch finds none"
    driver = _DRIVERS.get(cuda.partition(".")[0])
    return f"torch's CUDA {cuda} cannot start" + (
        f" (it needs NVIDIA's driver {driver} or later)" * bool(driver)
    )


def _has_kernels(major: int, minor: int) -> bool:
    """Tell whether torch runs on that GPU. Machine code serves one major release, and PTX all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return any(
        (int(first), int(second)) <= (major, minor) and (form == "compute" or int(first) == major)
        for form, first, second in built
    )


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("tillwise").warning(message)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Choose bfloat16 where the hardware has instructions for it. Emulated, it is far slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if native else torch.float32


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[np.random.Generator]:
    """Seed torch on the CPU and `device`, and give the caller's random state back afterwards.

    No other device is touched, since asking a GPU for its state starts CUDA, which may fail.
    """
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield np.random.default_rng(seed)


def weights_of(network: torch.nn.Module) -> Arrays:
    """Copy a network's weights out, for a model to hold and store."""
    return {name: weights.cpu().numpy().copy() for name, weights in network.state_dict().items()}


def with_weights(build: Callable[[], Network], weights: Arrays) -> Network:
    """Build a network that has these weights, ready to predict."""
    with torch.random.fork_rng(devices=[]):  # its first weights must not use up the caller's draws
        network = build()
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return network.eval()
