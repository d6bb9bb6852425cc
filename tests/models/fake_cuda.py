"""A fake GPU, for a machine that has none.

Torch's own FakeTensorMode cannot index or differentiate a CUDA tensor in a CPU build, and holds no values.
Here a tensor lives on the CPU, and a mark on its storage makes it behave as CUDA's do: it says that it is
there, and refuses to mix with the CPU's tensors or to become an array. So a whole fit can run.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tillwise.models.store_forecast.network.history import FilterBanks

CUDA = torch.device("cuda", 0)
BUILT_FOR = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
_CROSSING = {"__getitem__", "__setitem__", "copy_", "_has_compatible_shallow_copy_type", "__set__"}


@contextmanager
def driver(available=True, count=1, capability=(9, 0), cuda="13.0", built_for=BUILT_FOR):
    """What torch.cuda answers. Anything else that is asked of it still fails in a CPU build."""
    answers = {"is_available": available, "device_count": count, "is_bf16_supported": False}
    answers |= {"get_device_capability": capability, "get_arch_list": built_for}
    with ExitStack() as stack:
        stack.enter_context(patch("torch.version.cuda", cuda))
        for name, answer in answers.items():
            stack.enter_context(patch(f"torch.cuda.{name}", return_value=answer))
        yield


@contextmanager
def fake_gpu():
    """Its random numbers are the CPU's, so the same work gives the same answer."""
    with driver(), ExitStack() as stack:
        # Or, in a CUDA build, the optimiser would ask the real driver for a stream.
        stack.enter_context(patch("torch.accelerator.current_accelerator", return_value=None))
        stack.enter_context(patch("torch.cuda.is_current_stream_capturing", return_value=False))
        for name in ("get_rng_state", "set_rng_state", "manual_seed"):
            stack.enter_context(patch(f"torch.cuda.{name}"))
        FilterBanks.of.cache_clear()  # it keeps tensors by device, and must not mix real and fake ones
        stack.callback(FilterBanks.of.cache_clear)
        yield stack.enter_context(FakeCuda())


class FakeCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.uploaded = 0  # bytes
        self.on_cpu, self.on_gpu = set(), set()  # the names of the operations that ran there

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        given = list(_tensors([args, list(kwargs.values())]))
        there = any(map(_is_marked, given))
        if name == "__get__" and function.__self__ is Tensor.device:
            return CUDA if there else function(*args)
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._move(*args, **kwargs) if name == "to" else self._move(args[0], "cpu")
        if there and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if there and name not in _CROSSING and any(x.ndim and not _is_marked(x) for x in given):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        if name in ("__getitem__", "__setitem__") and there and not _is_marked(args[0]):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if there else kwargs["device"]
            if there and name in ("as_tensor", "tensor"):
                return self._move(function(*args, **kwargs), CUDA)
        result = function(*args, **kwargs)
        (self.on_gpu if there else self.on_cpu).add(name)
        for tensor in _tensors([result]) if there and name != "copy_" else ():
            _storage(tensor).on_gpu = True
        return result

    def _move(self, tensor, *args, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (CUDA if _is_marked(args[0]) else "cpu", args[0].dtype)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        there = _is_marked(tensor) if device is None else device.type == "cuda"
        moves = there != _is_marked(tensor)
        result = tensor.to(dtype or tensor.dtype, copy=moves)
        self.uploaded += result.nbytes if moves and there else 0
        _storage(result).on_gpu = there
        return result


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _is_marked(tensor):
    return getattr(_storage(tensor), "on_gpu", False)
