"""Traces `paper` steps on fake CUDA tensors, which have shapes and no values.

    python fake_cuda.py '{"a name": ["lvt", {"train.cuda_kernels": false}]}'

It prints JSON, and needs a process of its own, since torch keeps the stand-in for CUDA that it installs.
"""

import copy
import itertools
import json
import sys
from contextlib import contextmanager
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from distcl.costs.dry_run import dry_run_task, on_noise
from distcl.distributed.collectives import Group
from distcl.training.feed import feed
from distcl.training.step import Stepper
from distcl.training.task_context import TaskContext

GPU = Group(torch.device("cuda", 0))
NOT_TIMED = {"train.precision": "bf16", "train.cuda_kernels": True, "train.cuda_graphs": False, "train.compile": False}
L4_BYTES = 22 * 2**30
aten = torch.ops.aten
FREE = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten._unsafe_view, aten.unsafe_split}
IN_PLACE_UPDATES = {aten._fused_sgd_, aten._fused_adamw_}  # which fake tensors cannot run


class ReadsBackError(Exception):
    pass


class Trace(TorchDispatchMode):
    """Lists the operations that would launch a kernel, and stops at one that would make the host wait."""

    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if func.namespace != "aten":
            return func(*args, **(kwargs or {}))
        on_gpu = any(each.is_cuda for each in given)
        by_mask = func.overloadpacket is aten.index and any(each.dtype == torch.bool for each in given[1:])
        by_values = torch.Tag.dynamic_output_shape in func.tags and (by_mask or func.overloadpacket is not aten.index)
        if on_gpu and (by_values or torch.Tag.data_dependent_output in func.tags):
            raise ReadsBackError(func)
        result = None if func.overloadpacket in IN_PLACE_UPDATES else func(*args, **(kwargs or {}))
        made = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        devices = {each.device.type for each in given + made if each.dim() or func.overloadpacket is aten._to_copy}
        if len(devices) > 1:
            raise ReadsBackError(f"{func} between the host and the device")
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if (on_gpu or any(each.is_cuda for each in made)) and not is_view and func.overloadpacket not in FREE:
            self.launches.append((str(func), [tuple(each.shape) for each in given + made]))
        return result


def on_gpu(method):
    """A copy, since Module.to cannot make fake tensors."""
    fakes = {}
    for real in (*method.parameters(), *method.buffers()):
        fake = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device=GPU.device)
        fakes[id(real)] = torch.nn.Parameter(fake, real.requires_grad) if isinstance(real, torch.nn.Parameter) else fake
    return copy.deepcopy(method, fakes)


@torch.no_grad()
def run_backward(outputs, gradients, retain_graph, create_graph, inputs, *_, accumulate_grad, **options):
    """Calls autograd's own nodes in order. Its engine would ask the driver for streams."""
    waiting = {}

    def send(node, index, gradient):
        if node is not None and gradient is not None:
            slots, wanted = waiting.setdefault(node, [None] * len(node._input_metadata)), node._input_metadata[index]
            gradient = gradient if list(gradient.shape) == wanted.shape else gradient.sum_to_size(wanted.shape)
            gradient = gradient.to(wanted.dtype)
            slots[index] = gradient if slots[index] is None else slots[index] + gradient

    for output, gradient in zip(outputs, gradients, strict=True):
        send(output.grad_fn, output.output_nr, gradient)
    while inner := [node for node in waiting if not hasattr(node, "variable")]:
        node = max(inner, key=lambda node: node._sequence_nr())
        results = getattr(node, "apply", node)(*waiting.pop(node))
        for edge, gradient in zip(node.next_functions, results if type(results) is tuple else [results], strict=False):
            send(*edge, gradient)
    of_leaves = {node.variable: gradient for node, (gradient,) in waiting.items()}
    for leaf, gradient in of_leaves.items() if accumulate_grad else []:
        leaf.grad = gradient
    return tuple(map(of_leaves.get, inputs))


@contextmanager
def fake_gpu():
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        mock.patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor),
        mock.patch("torch.autograd._engine_run_backward", run_backward),
        mock.patch("torch.autocast", autocast),
        mock.patch("torch.nn.functional.scaled_dot_product_attention", fused_attention),
        mock.patch.multiple(
            torch.cuda,
            mem_get_info=lambda device: (L4_BYTES, L4_BYTES),
            memory_reserved=lambda device: 0,
            memory_allocated=lambda device: 0,
        ),
    ):
        yield


def trace(method, values, number=2, steps=3):
    real = dry_run_task(on_noise(method, NOT_TIMED | values), number, Group(torch.device("cpu")))
    with fake_gpu():
        teacher, memory = real.teacher and on_gpu(real.teacher), real.memory
        task = TaskContext(number, on_gpu(real.method), teacher, memory, real.stream, GPU)
        phase = task.main_phase()
        draws = list(itertools.islice(phase.draws, 200))  # several epochs, each with a last batch
        stepper, traces = Stepper(phase, task), []
        for inputs in feed(iter(draws[:steps]), 0, task.generator, task.stream, task.settings, GPU, ahead=False):
            with Trace() as traced:
                stepper(inputs, 0.1)
            traces.append(traced.launches)
    return {
        "launches": len(traces[-1]),
        "fused_attentions": sum("efficient_attention." in name for name, _ in traces[-1]),
        "reads_back": None,
        "same_operations": all(each == traces[-1] for each in traces[1:]),  # the first makes the optimiser's state
        "input_shapes": len({(len(each.rows), len(each.slots), len(each.writes)) for each in draws}),
    }


def fused_attention(query, key, value, attn_mask=None, scale=None):
    """The kernel that takes a mask and gives its gradient. Without a GPU, torch chooses a chain of plain ones."""
    if attn_mask is not None:
        attn_mask = attn_mask.to(query.dtype).expand(*query.shape[:-1], key.shape[-2])
    return aten._scaled_dot_product_efficient_attention(query, key, value, attn_mask, True, scale=scale)[0]


def autocast(device_type, dtype=None, enabled=True, cache_enabled=None, real=torch.autocast):
    """torch's own switches itself off where there is no GPU."""
    with mock.patch("torch.cuda.is_available", lambda: True), mock.patch("torch.cuda.is_bf16_supported", lambda: True):
        return real(device_type, dtype, enabled, cache_enabled)


def outcome(method, values):
    try:
        return trace(method, values)
    except ReadsBackError as error:
        return {"reads_back": str(error)}


if __name__ == "__main__":
    print(json.dumps({name: outcome(*case) for name, case in json.loads(sys.argv[1]).items()}))
