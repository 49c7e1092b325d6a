"""Replaces, while a method is recorded, what reads state that the watch could not otherwise see."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor

from zoo_compiled.guards.items import Item
from zoo_compiled.guards.table import ABSENT

READ_VALUES = "tolist", "numpy", "__bool__", "__int__", "__index__", "__float__"
READ_MEMORY = "data_ptr", "untyped_storage", "__dlpack__", "__repr__"
TENSOR: Any = torch._C.TensorBase


class Observer(Protocol):
    def is_watching(self) -> bool:
        """Return False for calls from other threads, and from the backend's own work."""

    def refuse(self, reason: str) -> NoReturn: ...

    def see_name(self, owner: object, name: str, is_stored: bool) -> None: ...

    def see_gradient(self, tensor: Tensor, is_set: bool) -> None: ...

    def see_backward(self, loss: Tensor) -> None: ...

    def see_item(self) -> None: ...

    def is_old(self, value: object) -> bool: ...


@contextmanager
def patched(observer: Observer) -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, new in list(_Patches(observer)):
            stack.callback(restore, owner, name, vars(owner).get(name, ABSENT))
            setattr(owner, name, new)
        yield


def restore(owner: object, name: str, value: object) -> None:
    if value is ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


class _Patches:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def __iter__(self) -> Iterator[tuple[object, str, object]]:
        observer = self._observer
        for name in *READ_VALUES, *READ_MEMORY:
            reason = f"it reads a tensor's value, with {name.strip('_')}"
            yield (
                Tensor,
                name,
                self._after(getattr(Tensor, name), lambda *_, why=reason: observer.refuse(why)),
            )
        yield Tensor, "item", self._item(Tensor.item)
        yield (
            Tensor,
            "backward",
            self._after(Tensor.backward, lambda x, *_: observer.see_backward(x)),
        )
        get = self._after(TENSOR.grad.__get__, lambda x: observer.see_gradient(x, False))
        put = self._after(TENSOR.grad.__set__, lambda x, _: observer.see_gradient(x, True))
        yield Tensor, "grad", property(get, put, lambda tensor: put(tensor, None))
        yield Tensor, "data", property(TENSOR.data.__get__, self._set_data)
        for function in getattr, hasattr:
            reading = self._after(
                function, lambda owner, name, *_: observer.see_name(owner, name, False)
            )
            yield builtins, function.__name__, reading
        storing = self._after(setattr, lambda owner, name, _: observer.see_name(owner, name, True))
        yield builtins, "setattr", storing

    def _after(
        self, original: Callable[..., Any], first: Callable[..., object]
    ) -> Callable[..., Any]:
        def function(*arguments: Any, **named: Any) -> Any:
            if self._observer.is_watching():
                first(*arguments)
            return original(*arguments, **named)

        return function

    def _item(self, original: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        def item(tensor: Tensor) -> Any:
            if not self._observer.is_watching():
                return original(tensor)
            if tensor.dtype == torch.bool:
                self._observer.refuse("it branches on a tensor's value")
            self._observer.see_item()
            return Item(tensor, self._observer.refuse)

        return item

    def _set_data(self, tensor: Tensor, value: Tensor) -> None:
        if not (self._observer.is_watching() and self._observer.is_old(tensor)):
            TENSOR.data.__set__(tensor, value)
        elif TENSOR.data_ptr(tensor) != TENSOR.data_ptr(value) or tensor.shape != value.shape:
            self._observer.refuse("it gives a tensor new memory, where `copy_` would keep it")
