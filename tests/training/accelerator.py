"""A pretend accelerator. It computes on the CPU, but refuses what CUDA refuses and notes where CUDA would wait.

Importing this registers a device with torch for good, so only a process of its own may do so.
"""

import contextlib
import traceback
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend(rename="pretend")
DEVICE, CPU = torch.device("pretend", 0), torch.device("cpu")
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READS_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}  # such as `nonzero` and `item`
waits = []  # an operation and its place in the code, each time that the host would wait


class OnDevice(torch.Tensor):
    """Claims to be on the device, and has no memory of its own. Its values are in the CPU tensor `real_values`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, real):
        layout = real.shape, real.stride(), real.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=real.dtype, device=DEVICE)
        tensor.real_values = real
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return _compute(operation, arguments, options or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.real_values})"


class _Creations(TorchDispatchMode):
    """Sees the operations that make a tensor on the device from none."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        return _compute(operation, arguments, options or {})


def _tensors(*values):
    return [value for value in pytree.tree_leaves(values) if isinstance(value, torch.Tensor)]


def _on_host(tensors):
    return [tensor for tensor in tensors if not isinstance(tensor, OnDevice)]


def _refuse_mixed_devices(operation, arguments, options):
    if options.get("generator") is not None:
        raise RuntimeError(f"{operation}: a generator on the host can't draw on the device")
    if operation.overloadpacket in (aten.copy_, aten._to_copy, aten.to):
        return
    # Indices may come from the host, and so may a single number that is only read.
    operands = (
        _tensors(arguments[0], arguments[2:]) if operation.overloadpacket in INDEXING else _tensors(arguments, options)
    )
    for tensor in _on_host(operands):
        if tensor.dim() or (operation._schema.is_mutable and tensor is arguments[0]):
            raise RuntimeError(f"{operation}: expected all tensors to be on the same device")


def _makes_the_host_wait(operation, arguments, options, stays_on_device):
    if not stays_on_device:
        return True
    if operation.overloadpacket in INDEXING:
        indices = _tensors(arguments[1])
        return bool(_on_host(indices)) or any(index.dtype == torch.bool for index in indices)
    if operation.overloadpacket in (aten.copy_, aten._to_copy, aten.to):
        return bool(_on_host(_tensors(arguments)))
    return bool(READS_VALUES & set(operation.tags)) and options.get("output_size") is None


def _compute(operation, arguments, options):
    tensors = _tensors(arguments, options)
    named = [value for value in (*arguments, options.get("device")) if isinstance(value, torch.device)]
    stays_on_device = named[0].type == DEVICE.type if named else len(_on_host(tensors)) < len(tensors)
    if not stays_on_device and len(_on_host(tensors)) == len(tensors):
        return operation(*arguments, **options)
    _refuse_mixed_devices(operation, arguments, options)
    if _makes_the_host_wait(operation, arguments, options, stays_on_device):
        callers = [frame for frame in traceback.extract_stack() if "/recray/" in frame.filename]
        waits.append(f"{operation} at {callers[-1].filename}:{callers[-1].lineno}" if callers else str(operation))

    def unwrapped(value):
        if isinstance(value, torch.device):
            return CPU
        return value.real_values if isinstance(value, OnDevice) else value

    written = {id(unwrapped(tensor)): tensor for tensor in tensors} if operation._schema.is_mutable else {}

    def wrapped(real):
        if id(real) in written:
            return written[id(real)]
        return OnDevice(real) if stays_on_device else real

    result = operation(*pytree.tree_map(unwrapped, arguments), **pytree.tree_map(unwrapped, options))
    return pytree.tree_map_only(torch.Tensor, wrapped, result)


class _SparseMatrix:
    """A CSR matrix on the device, which a wrapper subclass can't be."""

    make = torch.sparse_csr_tensor

    def __init__(self, indptr, indices, values, shape):
        self.real_values = _SparseMatrix.make(indptr.real_values, indices.real_values, values.real_values, shape)

    def __matmul__(self, dense):
        return OnDevice(self.real_values @ dense.real_values)


@contextlib.contextmanager
def pretending():
    """Within this block, `DEVICE` can be used."""
    with contextlib.ExitStack() as stack:
        torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(..., device=DEVICE) is a copy from the host
        stack.callback(torch._C._set_only_lift_cpu_tensors, False)
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))  # the device has no thread of its own
        stack.enter_context(mock.patch("torch.sparse_csr_tensor", _SparseMatrix))
        stack.enter_context(_Creations())
        yield DEVICE


def waits_between_steps(run):
    """Trains an epoch of `run`, and gives the waits between its first step's end and its last step's."""
    marks = []
    with run.optimiser.register_step_post_hook(lambda *_: marks.append(len(waits))):
        run.step()
    assert len(marks) > 2
    return waits[marks[0] : marks[-1]]
