"""Pretend GPUs: answers to torch.cuda's queries, and stand-ins for CUDA graphs, NCCL and SyncBatchNorm's kernels.

They show faults of placement, memory and control flow. They say nothing of a real GPU's kernels, rounding or speed.
"""

import os
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

from labelled_tensors import LabelledTensors, tensors_in

CARDS = {"V100": ((7, 0), 16), "T4": ((7, 5), 14.5), "L4": ((8, 9), 22), "A100": ((8, 0), 39)}
"""Their compute capability and GiB."""
BUILT_FOR = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


class Machine:
    """One process's view. A test may set `limit`, and read the counts."""

    def __init__(self, cards):
        self.cards, self.current, self.sync_debug_mode = cards, 0, 0
        self.allocated = self.peak = self.convolutions_in_tf32 = self.replays = self.refusals = 0
        self.limit = None

    def count(self):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return len(self.cards) if visible is None else len([each for each in visible.split(",") if each])

    def index(self, device=None):
        """None for a device that is no GPU."""
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
        if device.type != "cuda":
            return None
        if (index := self.current if device.index is None else device.index) >= self.count():
            raise RuntimeError("CUDA error: invalid device ordinal")
        return index

    def properties(self, device=None):
        (major, minor), gib = CARDS[name := self.cards[self.index(device)]]
        return SimpleNamespace(name=f"pretend {name}", major=major, minor=minor, total_memory=int(gib * 2**30))

    def allocate(self, gpu, size):
        if (card := CARDS[self.cards[gpu]])[0] < (7, 5):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        if self.allocated + size > (self.limit or card[1] * 2**30):
            self.refusals += 1
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self.allocated += size
        self.peak = max(self.peak, self.allocated)

    def free(self, size):
        self.allocated -= size

    def queries(self):
        stream = SimpleNamespace(wait_stream=lambda other: None)
        does_nothing = ("synchronize", "empty_cache", "manual_seed", "set_rng_state")
        return {name: lambda *_, **options: None for name in does_nothing} | {
            "is_available": lambda: self.count() > 0,
            "device_count": self.count,
            "current_device": lambda: self.current,
            "set_device": lambda device: setattr(self, "current", self.index(device)),
            "get_device_properties": self.properties,
            "get_rng_state": lambda device=None: torch.zeros(16, dtype=torch.uint8),
            "get_arch_list": lambda: BUILT_FOR,
            "is_bf16_supported": lambda including_emulation=True: self.properties().major >= 8,
            "mem_get_info": lambda device: ((total := self.properties(device).total_memory) - self.allocated, total),
            "memory_allocated": lambda device: self.allocated,
            "memory_reserved": lambda device: self.allocated,
            "max_memory_reserved": lambda device: self.peak,
            "reset_peak_memory_stats": lambda device: setattr(self, "peak", self.allocated),
            "get_sync_debug_mode": lambda: self.sync_debug_mode,
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_debug_mode", mode),
            "is_current_stream_capturing": lambda: False,
            "Stream": lambda: stream,
            "current_stream": lambda device=None: stream,
            "stream": lambda stream: nullcontext(),
            "CUDAGraph": lambda: Graph(self),
            "graph": lambda graph, **options: graph.capturing(),
        }


class Graph(TorchDispatchMode):
    """As a CUDA graph does, it repeats operations on the same tensors, and none of the Python code around them."""

    def __init__(self, machine):
        super().__init__()
        self.machine, self.operations, self.before = machine, [], {}

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            for storage in (each.untyped_storage() for each in tensors_in((args, kwargs))):
                if storage not in self.before:
                    self.before[storage] = storage.clone()
            result = func(*args, **kwargs or {})
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, args, kwargs or {}, result))
        return result

    @contextmanager
    def capturing(self):
        """Recording changes no tensor."""
        with torch.random.fork_rng([]), self:
            yield
        for storage, content in self.before.items():
            storage.copy_(content)

    @torch.no_grad()
    def replay(self):
        self.machine.replays += 1
        with torch._C.DisableTorchFunction():
            for func, args, kwargs, recorded in self.operations:
                for target, result in zip(tensors_in(recorded), tensors_in(func(*args, **kwargs)), strict=True):
                    target.data.copy_(result)


def by_channel(values):
    return values.float().transpose(0, 1).flatten(1)


def per_channel(vector, values):
    return vector.view(-1, *[1] * (values.dim() - 2))


def batch_norm_stats(values, eps):
    return by_channel(values).mean(1), (by_channel(values).var(1, correction=0) + eps).rsqrt()


def batch_norm_gather_stats_with_counts(values, means, inverse_stds, running_mean, running_var, momentum, eps, counts):
    shares, total = (counts / counts.sum())[:, None], counts.sum()
    mean = (shares * means).sum(0)
    variance = (shares * (inverse_stds**-2 - eps + (means - mean) ** 2)).sum(0)
    running_mean.lerp_(mean, momentum)
    running_var.lerp_(variance * total / (total - 1), momentum)
    return mean, (variance + eps).rsqrt()


def batch_norm_elemt(values, weight, bias, mean, inverse_std, eps):
    scale = inverse_std * weight
    return (values * per_channel(scale, values) + per_channel(bias - mean * scale, values)).to(values.dtype)


def batch_norm_backward_reduce(gradient, values, mean, inverse_std, weight, *wanted):
    total, centred = by_channel(gradient).sum(1), (by_channel(gradient) * (by_channel(values) - mean[:, None])).sum(1)
    return total, centred, centred * inverse_std, total.clone()


def batch_norm_backward_elemt(gradient, values, mean, inverse_std, weight, total, centred, counts):
    vectors = (total / counts.sum(), mean, centred / counts.sum() * inverse_std**2, inverse_std * weight)
    shift, mean, slope, scale = (per_channel(each, values) for each in vectors)
    return ((gradient - shift - (values - mean) * slope) * scale).to(values.dtype)


@contextmanager
def pretend_gpus(*cards):
    machine = Machine(cards)
    autocast, is_enabled = torch.autocast, torch.is_autocast_enabled
    init, run = dist.init_process_group, threading.Thread._bootstrap_inner

    def run_labelling(thread):
        with LabelledTensors(machine):
            run(thread)

    def init_over_gloo(backend, *rest, **options):
        if backend == "nccl" and os.environ.get("PRETEND_NCCL_FAILS"):
            raise dist.DistBackendError("NCCL error: unhandled system error")
        init("gloo", *rest, **options)

    def profile_the_host(profiler, activities, init=profile.__init__):
        init(profiler, activities=[ProfilerActivity.CPU])

    def group_by_label(*arguments, group=torch._C._group_tensors_by_device_and_dtype):
        return {(each[0][0][0].device, dtype): each for (_, dtype), each in group(*arguments).items()}

    kernels = {name: each for name, each in globals().items() if name.startswith("batch_norm_")}
    with ExitStack() as stack:
        for context in (
            mock.patch.multiple(torch.cuda, **machine.queries()),
            mock.patch.multiple(torch, **kernels),
            mock.patch("torch.autocast", lambda device, *rest, **options: autocast("cpu", *rest, **options)),
            mock.patch("torch.is_autocast_enabled", lambda device="cpu": is_enabled("cpu")),
            mock.patch("torch._C._group_tensors_by_device_and_dtype", group_by_label),
            mock.patch.object(profile, "__init__", profile_the_host),
            mock.patch.object(dist, "init_process_group", init_over_gloo),
            mock.patch.object(threading.Thread, "_bootstrap_inner", run_labelling),
            LabelledTensors(machine),
        ):
            stack.enter_context(context)
        yield machine
