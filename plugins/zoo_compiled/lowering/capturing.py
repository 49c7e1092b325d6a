"""Watches torch's dispatcher, and builds a graph of every operator that it runs.

The operators do run, so that the code around them sees true shapes. `undo` takes that back.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from zoo_compiled.graph.nodes import TorchCall, load
from zoo_compiled.graph.views import Memory, View
from zoo_compiled.lowering import pointwise
from zoo_compiled.lowering.builder import Builder, Unsupported, constant, view_of
from zoo_compiled.lowering.convolutions import CONVOLUTIONS
from zoo_compiled.lowering.decompositions import decomposition_of
from zoo_compiled.lowering.moving import MOVING
from zoo_compiled.lowering.multiplying import MULTIPLYING
from zoo_compiled.lowering.optimizers import OPTIMIZERS
from zoo_compiled.lowering.origins import Origins
from zoo_compiled.lowering.reductions import REDUCING
from zoo_compiled.machine.values import ITEM_SIZES
from zoo_compiled.refusals import Refusal

LOWERINGS = REDUCING | MOVING | MULTIPLYING | CONVOLUTIONS | OPTIMIZERS
DRAWS = {"randn": "normal_", "randn_like": "normal_", "rand": "uniform_", "rand_like": "uniform_"}
UNWRITTEN = "empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"
# These change their running statistics, though their schemas do not say so.
WRITE_ALL = "native_batch_norm", "_batch_norm_impl_index", "batch_norm_update_stats"


class Signature(NamedTuple):
    name: str  # without an in-place operator's underscore
    key: str  # the name and the overload
    arguments: list[Any]  # of the schema
    written: list[int]  # the places of those that it changes
    decomposition: Callable[..., Any] | None
    tags: list[Any]


@cache
def _signature(operator: Any) -> Signature:
    name, arguments = operator._opname.removesuffix("_"), operator._schema.arguments
    written = [
        i for i, each in enumerate(arguments) if each.alias_info and each.alias_info.is_write
    ]
    if name in WRITE_ALL:
        written = [i for i, each in enumerate(arguments) if each.name.startswith("running_")]
    key = f"{name}.{operator._overloadname}"
    return Signature(name, key, arguments, written, decomposition_of(operator), operator.tags)


class Capture(TorchDispatchMode):
    def __init__(self, unwatched: AbstractContextManager[None]) -> None:
        """`unwatched` is entered around this class's own work."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph, self._unwatched = Builder(), unwatched
        self.memories: dict[int, Memory] = {}  # by the storage's identity
        self._storages: list[Any] = []  # which keeps each identity in use
        self.overwritten: dict[Memory, Tensor] = {}  # what lasting memory held before
        self._generator, self._random_state = View.new((1,)), torch.get_rng_state()
        self._generator.memory.owner = self._random_state.untyped_storage()
        self.origins: Origins | None = None
        self.refusal: Refusal | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import dynamo, which takes most of a second

    def undo(self) -> None:
        torch.set_rng_state(self._random_state)
        for memory, before in self.overwritten.items():
            _bytes_of(memory.owner).copy_(before)

    def view(self, tensor: Tensor, is_new: bool = False) -> View:
        """A storage that no operator has made existed before, and lasts."""
        is_plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        if not (is_plain and tensor.is_cpu and tensor.layout == torch.strided):
            raise Refusal("it uses a tensor that is not a plain one on the CPU")
        storage = tensor.untyped_storage()
        if tensor.is_conj() or tensor.is_neg() or (tensor.numel() and not storage.data_ptr()):
            raise Refusal("it uses a tensor that does not hold its own values")
        if storage._cdata not in self.memories:
            self.memories[storage._cdata] = Memory(storage.nbytes(), None if is_new else storage)
            self._storages.append(storage)
        memory = self.memories[storage._cdata]
        if memory.is_temporary:
            memory.size = max(memory.size, storage.nbytes())
        return view_of(tensor, memory)

    def memory_of(self, tensor: Tensor) -> Memory | None:
        """Return its memory, if an operator has used that."""
        is_strided = tensor.layout == torch.strided
        return self.memories.get(tensor.untyped_storage()._cdata) if is_strided else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self._unwatched:
            try:
                return self._record(func, args, kwargs or {})
            except Refusal as refusal:
                self.refusal = self.refusal or refusal
                raise

    def _record(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if operator.namespace == "profiler":
            return operator(*args, **kwargs)
        signature = _signature(operator)
        if signature.decomposition:
            with self:
                result = signature.decomposition(*args, **kwargs)
            if result is not NotImplemented:
                return result
        given = [
            args[place] if place < len(args) else kwargs.get(each.name, each.default_value)
            for place, each in enumerate(signature.arguments)
        ]
        _check(operator, signature, given)
        if signature.name == "lift_fresh" and args[0].untyped_storage().resizable():
            # It is a constant, which the code may go on to change, and not an array's memory.
            result = args[0].clone()
            self.graph.store(self.view(result, is_new=True), load(self.view(args[0])))
            return result
        views = _mapped(self.view, given)
        written = [view for place in signature.written for view in _views_in(views[place])]
        for memory in (view.memory for view in written if view.memory.owner):
            if memory not in self.overwritten:
                self.overwritten[memory] = _bytes_of(memory.owner).clone()
        is_view = torch.Tag.inplace_view in signature.tags
        if is_view and signature.name != "detach" and not views[0].memory.is_temporary:
            raise Refusal(f"it changes the shape of a lasting tensor, with {operator._opname}")
        result = operator(*args, **kwargs)
        if is_view:
            return result
        outs = _mapped(lambda tensor: self.view(tensor, is_new=True), result)
        read = {view.memory for view in _views_in(views)}
        new = [view for view in _views_in(outs) if view.memory not in read]
        if result is None and not written:  # it is a check, which may raise
            self._leave_to_torch(operator, (args, kwargs), None, [self._generator])
        elif signature.name not in UNWRITTEN and any(view.size for view in (*new, *written)):
            if torch.Tag.nondeterministic_seeded in signature.tags or not self._lower(
                signature, outs, views
            ):
                self._leave_to_torch(operator, (args, kwargs), result, written)
            if self.origins:
                self.origins.note(operator, signature.name, views, [*written, *new])
        return result

    def _lower(self, signature: Signature, outs: Any, views: list[Any]) -> bool:
        graph, count, all_views = self.graph, len(self.graph.nodes), [*_views_in([outs, views])]
        has_empty = signature.name != "cat" and not all(view.size for view in all_views)
        if has_empty or any(view.dtype not in ITEM_SIZES for view in all_views):
            return False
        copies = dict(graph.copies)
        try:
            if signature.key in LOWERINGS:
                LOWERINGS[signature.key](graph, outs, *views)
            elif signature.name in pointwise.POINTWISE and isinstance(outs, View):
                pairs = zip(signature.arguments, views, strict=True)
                inputs = [view for argument, view in pairs if not argument.is_out]
                pointwise.lower(graph, signature.name, outs, inputs)
            else:
                return False
        except Unsupported:
            del graph.nodes[count:]
            graph.copies = copies
            return False
        return True

    def _leave_to_torch(self, operator: Any, given: Any, result: Any, written: list[View]) -> None:
        graph, signature = self.graph, _signature(operator)
        is_random = torch.Tag.nondeterministic_seeded in signature.tags
        outs = [_Slot(self.view(each), each) for each in _tensors_in(result)]
        if not (is_random or _tensors_in(given)):  # as with arange, its result is always the same
            for out, tensor in zip(outs, _tensors_in(result), strict=True):
                if out.view.dtype in ITEM_SIZES:
                    graph.store(out.view, load(constant(tensor.clone())))
                    return

        def slot(tensor: Tensor) -> _Slot:
            view = self.view(tensor)
            if view.memory.slot:  # whose address no lasting tensor can have
                if view in written or view.dtype not in ITEM_SIZES:
                    raise Refusal(f"{operator._opname} cannot work on one of its arguments")
                view = graph.store(View.new(view.shape, view.dtype), load(view))
            return _Slot(view, tensor)

        draw = DRAWS.get(signature.name) if not given[1].get("generator") else None
        args, kwargs = _mapped(slot, given) if not draw else ((), {})
        reads = [each.view for each in _leaves((args, kwargs), _Slot)]
        copied = [(index, out) for index, out in enumerate(outs) if out.view not in written]

        def bind() -> Callable[[], Any]:
            if draw:
                return getattr(outs[0].tensor(), draw)  # type: ignore[no-any-return]
            positional, named = _mapped(_Slot.tensor, (args, kwargs), _Slot)
            targets = [(index, out.tensor()) for index, out in copied]

            def call() -> None:
                results = _tensors_in(operator(*positional, **named))
                for index, target in targets:
                    target.copy_(results[index])

            return call

        writes = [
            *written,
            *(out.view for _, out in copied),
            *([self._generator] if is_random else []),
        ]
        graph.add(TorchCall(reads, writes, bind, is_random))


class _Slot:
    """Stands for a tensor of a call to torch, until its memory has a place."""

    def __init__(self, view: View, like: Tensor) -> None:
        self.view, self._dtype, self._size = view, like.dtype, like.element_size()

    def tensor(self) -> Tensor:
        view, size = self.view, self._size
        strides = [stride // size for stride in view.strides]
        blank = torch.empty(0, dtype=self._dtype)
        return blank.set_(view.memory.owner, view.offset // size, view.shape, strides)


def _check(operator: Any, signature: Signature, given: list[Any]) -> None:
    """Refuse what makes Python or a shape depend on a tensor's values."""
    if torch.Tag.data_dependent_output in signature.tags:
        raise Refusal("it reads a tensor's value")
    if signature.name == "index":
        has_own_shape = any(
            each.dtype in (torch.bool, torch.uint8) for each in _tensors_in(given[1])
        )
    else:
        has_own_shape = torch.Tag.dynamic_output_shape in signature.tags
    if has_own_shape:
        raise Refusal(f"the shape that {operator._opname} gives depends on a tensor's values")
    if operator.namespace != "aten":
        raise Refusal(f"it calls {operator}, which may do anything")


def _bytes_of(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def _mapped(function: Callable[[Any], Any], value: Any, kind: type = Tensor) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: _mapped(function, each, kind) for key, each in value.items()}
    return (
        [_mapped(function, each, kind) for each in value]
        if isinstance(value, list | tuple)
        else value
    )


def _leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each, kind)


def _tensors_in(value: Any) -> list[Tensor]:
    return list(_leaves(value, Tensor))


def _views_in(value: Any) -> Iterator[View]:
    return _leaves(value, View)
