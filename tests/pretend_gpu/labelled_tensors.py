"""Labels real CPU tensors as cuda:N, and raises where CUDA would. A label belongs to a tensor's storage."""

import warnings
import weakref

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

MAY_MIX = {"copy_", "_foreach_copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to", "__deepcopy__"}
READ_BACK = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}


def tensors_in(value):
    return [each for each in tree_leaves(value) if isinstance(each, Tensor) and each.layout == torch.strided]


def label_of(tensor):
    return getattr(tensor.untyped_storage(), "gpu", None)


class LabelledTensors(TorchFunctionMode):
    """What a backward pass or one of torch's Python functions does inside is not seen."""

    def __init__(self, machine):
        super().__init__()
        self.machine = machine

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        given = tensors_in((args, kwargs))
        gpus = {label_of(each) for each in given} - {None}
        gpu = min(gpus, default=None)
        if name == "__get__" and gpus and (field := func.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            return {"device": torch.device("cuda", gpu), "is_cuda": True, "is_cpu": False}[field]
        if name in ("to", "cuda", "cpu", "type_as"):
            return self.moved(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if gpus:
            self.check(name, args, given, gpus)
        if kwargs.get("device") is not None and name != "_parse_to":
            gpu = self.machine.index(kwargs["device"])
            kwargs["device"] = kwargs["device"] if gpu is None else "cpu"
        if gpu is not None and func is F.conv2d and torch.is_autocast_enabled("cpu"):
            from distcl.kernels.replacements import CpuBf16Corrections  # not at the top, which may be inside its import

            func = CpuBf16Corrections().replacements[func]
        result = func(*args, **kwargs)
        for each in tensors_in(result) if gpu is not None else []:
            if all(each.untyped_storage() is not other.untyped_storage() for other in given):
                self.label(each, gpu)
        return result

    def check(self, name, args, given, gpus):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda tensor to numpy. Use Tensor.cpu() first.")
        if name in READ_BACK:
            self.note_read_back()
        if name == "conv2d" and args[0].dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            self.machine.convolutions_in_tf32 += torch.backends.cudnn.allow_tf32
        if name in ("__getitem__", "__setitem__"):  # an index may be on the host
            given = [args[0], *(each for each in tensors_in(args[1]) if label_of(each) is not None)]
        on_host = any(label_of(each) is None and each.dim() > 0 and each.shape != (0,) for each in given)
        if name not in MAY_MIX and (len(gpus) > 1 or on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")

    def note_read_back(self):
        if self.machine.sync_debug_mode:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    def moved(self, name, tensor, *args, copy=False, **options):
        if name in ("cuda", "cpu"):
            args, options = (args[0] if args else name,), {}
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **options)
        if args and isinstance(args[0], Tensor) and label_of(args[0]) is not None:
            device = torch.device("cuda", label_of(args[0]))
        source = label_of(tensor)
        target = source if device is None else self.machine.index(device)
        if source is not None and target is None:
            self.note_read_back()
        device, layout = device if target is None else "cpu", layout or torch.preserve_format
        result = tensor.to(device=device, dtype=dtype, copy=copy or source != target, memory_format=layout)
        return result if target is None else self.label(result, target)

    def label(self, tensor, gpu):
        if label_of(tensor) is None:
            storage = tensor.untyped_storage()
            self.machine.allocate(gpu, storage.nbytes())
            storage.gpu = gpu
            weakref.finalize(storage, self.machine.free, storage.nbytes())
        return tensor
