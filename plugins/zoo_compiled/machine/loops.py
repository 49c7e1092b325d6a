"""Generates the LLVM code of a loop nest that is as fixed as a recording's shapes are.

The innermost loop works on whole vectors. No operation is reordered or contracted, so an element's
result does not depend on what else shares its loop.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from zoo_compiled.machine.functions import IN_FLOAT32
from zoo_compiled.machine.nests import REDUCTIONS, WIDEST_STRIDE, Nest, Step, arranged
from zoo_compiled.machine.values import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    ITEM_SIZES,
    UINT8,
    Value,
    literal,
    maximum,
    minimum,
    where,
)

TYPES = {BOOL: "i1", UINT8: "i8", INT32: "i32", INT64: "i64", FLOAT32: "float", FLOAT64: "double"}
STORED = TYPES | {BOOL: "i8"}
SUFFIXES = {"float": "f32", "double": "f64"}
ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
ON_FLOATS |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}
ON_SIGNED = {name: name for name in ("add", "sub", "mul", "and", "or", "xor", "shl", "ashr")}
ON_SIGNED |= {"lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq", "ne": "icmp ne"}
ON_UNSIGNED = ON_SIGNED | {"lt": "icmp ult", "le": "icmp ule"}
INSTRUCTIONS = {FLOAT32: ON_FLOATS, FLOAT64: ON_FLOATS, INT32: ON_SIGNED, INT64: ON_SIGNED}
INSTRUCTIONS |= {UINT8: ON_UNSIGNED, BOOL: ON_UNSIGNED | {"add": "or"}}
COMBINE = {"sum": Value.__add__, "max": maximum, "min": minimum}


class Register(NamedTuple):
    name: str
    depth: int  # how many of the loops it depends on


def generate(nest: Nest, name: str) -> tuple[str, set[str]]:
    """Return the function `void name(ptr)`, and the declarations that it needs.

    It gets the address of each array, and then that of a flag which any bad index sets.
    """
    writer = _Writer(*arranged(nest))
    return writer.function(name), writer.declarations


class _Writer:
    def __init__(self, nest: Nest, lanes: int) -> None:
        self._nest, self._lanes, self._depth = nest, lanes, len(nest.shape)
        self.declarations: set[str] = set()
        # What comes before and after the inner loops, at each depth.
        self._before: list[list[str]] = [[] for _ in range(self._depth + 1)]
        self._after: list[str] = []
        self._phis: list[str] = []
        self._known: dict[str, Register] = {}
        self._registers: dict[Value, Register] = {}
        self._count = 0
        self._mask = self._lanes_within_the_loop()
        values: list[Value] = []
        for step in nest.steps:
            values.append(Value(step.op, step.dtype, *(values[i] for i in step.inputs)))
            values[-1].detail = step.detail
            if step.op in REDUCTIONS:
                self._reduce(step, values[-1].inputs[0])
            elif step.op in ("store", "add_at"):
                self._store_step(step, *values[-1].inputs)
            else:
                self._register(values[-1])

    def function(self, name: str) -> str:
        lines = [f"define void @{name}(ptr %words) nounwind {{", "entry:", *self._before[0]]
        for axis in range(self._depth):
            came_from = f"%loop{axis - 1}" if axis else "%entry"
            phi = f"%i{axis} = phi i64 [0, {came_from}], [%next{axis}, %end{axis}]"
            lines += f"br label %loop{axis}", f"loop{axis}:", phi
            if axis == self._depth - 1:
                lines += (each.format(came_from, f"%end{axis}") for each in self._phis)
            lines += self._before[axis + 1]
        for axis in reversed(range(self._depth)):
            is_innermost = axis == self._depth - 1
            lines += f"br label %end{axis}", f"end{axis}:"
            lines += (
                f"%next{axis} = add nuw nsw i64 %i{axis}, {self._lanes if is_innermost else 1}",
                f"%more{axis} = icmp ult i64 %next{axis}, {self._nest.shape[axis]}",
                f"br i1 %more{axis}, label %loop{axis}, label %done{axis}",
                f"done{axis}:",
                *(self._after if is_innermost else ()),
            )
        return "\n".join([*lines, "ret void", "}"])

    def _emit(self, text: str, depth: int, is_pure: bool = True) -> Register:
        """Add an instruction that has a result, as far out as it can be."""
        if not (is_pure and text in self._known):
            self._count += 1
            self._known[text] = Register(f"%r{self._count}", depth)
            self._block(depth).append(f"%r{self._count} = {text}")
        return self._known[text]

    def _block(self, depth: int) -> list[str]:
        return self._after if depth > self._depth else self._before[depth]

    def _vector(self, element: str) -> str:
        return f"<{self._lanes} x {element}>"

    def _intrinsic(self, name: str, result: str, *arguments: tuple[str, Any]) -> str:
        self.declarations.add(f"declare {result} @{name}({', '.join(t for t, _ in arguments)})")
        return f"call {result} @{name}({', '.join(f'{t} {value}' for t, value in arguments)})"

    def _shuffle(
        self, element: str, first: Register, lanes: Iterable[int], second: Register | None = None
    ) -> Register:
        """Pick lanes. Those past the first vector's are the second's, or else 0."""
        kind, other = self._vector(element), second or Register("zeroinitializer", 0)
        picks = f"{self._vector('i32')} <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        text = f"shufflevector {kind} {first.name}, {kind} {other.name}, {picks}"
        return self._emit(text, max(first.depth, other.depth))

    def _splat(self, element: str, scalar: str, depth: int) -> Register:
        kind = self._vector(element)
        single = self._emit(f"insertelement {kind} poison, {element} {scalar}, i32 0", depth)
        return self._shuffle(element, single, [0] * self._lanes)

    def _counting(self, element: str, step: int = 1) -> str:
        return f"<{', '.join(f'{element} {step * lane}' for lane in range(self._lanes))}>"

    def _lanes_within_the_loop(self) -> Register | None:
        size, kind = self._nest.shape[-1], self._vector("i32")
        if not size % self._lanes:
            return None
        if size < self._lanes:
            left = self._splat("i32", str(size), 0)
        else:
            wide = self._emit(f"sub i64 {size}, %i{self._depth - 1}", self._depth)
            narrow = self._emit(f"trunc i64 {wide.name} to i32", self._depth)
            left = self._splat("i32", narrow.name, self._depth)
        return self._emit(f"icmp slt {kind} {self._counting('i32')}, {left.name}", left.depth)

    def _full_mask(self) -> Register:
        return self._mask or self._splat("i1", "true", 0)

    def _given(self, register: Register, dtype: str) -> Value:
        self._registers[value := Value("given", dtype)] = register
        return value

    def _register(self, value: Value) -> Register:
        if value not in self._registers:
            self._registers[value] = self._compute(value)
        return self._registers[value]

    def _compute(self, value: Value) -> Register:
        op, dtype, inputs = value.op, value.dtype, value.inputs
        if op == "literal":
            return self._splat(TYPES[dtype], _literal_text(value.detail, dtype), 0)
        if op == "load":
            return self._load(value.detail, dtype, *map(self._register, inputs))
        if op == "index":
            return self._checked_index(inputs[0], value.detail)
        if op in IN_FLOAT32 and dtype == FLOAT32:
            return self._register(IN_FLOAT32[op](*inputs))
        registers = list(map(self._register, inputs))
        depth, result = max(each.depth for each in registers), self._vector(TYPES[dtype])
        typed = [
            (self._vector(TYPES[each.dtype]), register.name)
            for each, register in zip(inputs, registers, strict=True)
        ]
        if op in ("cast", "bitcast"):
            cast = _cast(inputs[0].dtype, dtype) if op == "cast" else op
            converted = self._emit(f"{cast} {' '.join(typed[0])} to {result}", depth)
            is_undefined = cast.startswith("fpto")  # for NaN, which must not spread as poison
            return (
                self._emit(f"freeze {result} {converted.name}", depth)
                if is_undefined
                else converted
            )
        if op == "select":
            return self._emit(f"select {', '.join(map(' '.join, typed))}", depth)
        if instruction := INSTRUCTIONS[inputs[0].dtype].get(op):
            operands = ", ".join(name for _, name in typed)
            return self._emit(f"{instruction} {typed[0][0]} {operands}", depth)
        name = f"llvm.{op}.v{self._lanes}{SUFFIXES[TYPES[dtype]]}"
        return self._emit(self._intrinsic(name, result, *typed), depth)

    def _checked_index(self, index: Value, size: int) -> Register:
        """Return the index, or 0 after setting the flag if it is out of range."""
        is_bad = (index < 0) | (index >= size)
        counts = is_bad & self._given(self._mask, BOOL) if self._mask else is_bad
        bad, ones = self._register(counts), self._register(literal(1, INT32))
        flag = self._base(len(self._nest.strides))
        self._masked_store("i32", ones, flag, bad, bad.depth)
        return self._register(where(is_bad, 0, index))

    def _base(self, array: int) -> Register:
        word = self._emit(f"getelementptr i64, ptr %words, i64 {array}", 0)
        return self._emit(f"load ptr, ptr {word.name}", 0)

    def _pointer(self, array: int) -> Register:
        pointer = self._base(array)
        for axis, stride in enumerate(self._nest.strides[array]):
            if stride:
                offset = self._emit(f"mul nsw i64 %i{axis}, {stride}", axis + 1)
                text = f"getelementptr i8, ptr {pointer.name}, i64 {offset.name}"
                pointer = self._emit(text, axis + 1)
        return pointer

    def _pointers(self, array: int, first: Register, offsets: Register | None) -> Register:
        """Return each lane's own address."""
        kind = self._vector("i64")
        lanes, depth = self._counting("i64", self._nest.strides[array][-1]), first.depth
        if offsets:
            lanes = self._emit(f"add {kind} {offsets.name}, {lanes}", offsets.depth).name
            depth = max(depth, offsets.depth)
        return self._emit(f"getelementptr i8, ptr {first.name}, {kind} {lanes}", depth)

    def _pieces(
        self, first: Register, step: int, size: int
    ) -> Iterator[tuple[Register, Register, list[int]]]:
        """Yield the address and the mask of each whole vector that a strided one is spread over.

        With each comes the strided vector's lane for each of its own, or else one past them.
        """
        lanes = self._lanes
        for start in range(0, step * (lanes - 1) + 1, lanes):
            sources = [lanes if at % step else at // step for at in range(start, start + lanes)]
            if min(sources) < lanes:
                text = f"getelementptr i8, ptr {first.name}, i64 {start * size}"
                yield (
                    self._emit(text, first.depth),
                    self._shuffle("i1", self._full_mask(), sources),
                    sources,
                )

    def _load(self, array: int, dtype: str, offsets: Register | None = None) -> Register:
        element, pointer = STORED[dtype], self._pointer(array)
        if offsets and offsets.depth < self._depth:  # so all lanes have one offset
            offset = self._emit(
                f"extractelement {self._vector('i64')} {offsets.name}, i32 0", offsets.depth
            )
            text = f"getelementptr i8, ptr {pointer.name}, i64 {offset.name}"
            pointer, offsets = self._emit(text, max(pointer.depth, offset.depth)), None
        kind, step = self._vector(element), self._nest.strides[array][-1] // ITEM_SIZES[dtype]
        if offsets or step > WIDEST_STRIDE:
            pointers, name = self._pointers(array, pointer, offsets), self._named(element)
            mask = self._full_mask()
            gather = self._intrinsic(
                *(f"llvm.masked.gather.{name}.v{self._lanes}p0", kind),
                *((self._vector("ptr"), pointers.name), ("i32", 1)),
                *((self._vector("i1"), mask.name), (kind, "zeroinitializer")),
            )
            loaded = self._emit(gather, max(pointers.depth, mask.depth), is_pure=False)
        elif not step:
            one = self._emit(f"load {element}, ptr {pointer.name}", pointer.depth, is_pure=False)
            loaded = self._splat(element, one.name, one.depth)
        elif step == 1 and not self._mask:
            loaded = self._emit(f"load {kind}, ptr {pointer.name}, align 1", self._depth, False)
        else:  # loading whole vectors and picking lanes is several times as fast as a gather
            loaded = Register("zeroinitializer", 0)
            for address, mask, sources in self._pieces(pointer, step, ITEM_SIZES[dtype]):
                load = self._intrinsic(
                    *(f"llvm.masked.load.{self._named(element)}.p0", kind),
                    *(("ptr", address.name), ("i32", 1)),
                    *((self._vector("i1"), mask.name), (kind, "zeroinitializer")),
                )
                places = {lane: self._lanes + place for place, lane in enumerate(sources)}
                picks = (places.get(lane, lane) for lane in range(self._lanes))
                loaded = self._shuffle(element, loaded, picks, self._emit(load, self._depth, False))
        return self._register(self._given(loaded, UINT8).ne(0)) if dtype == BOOL else loaded

    def _named(self, element: str) -> str:
        return f"v{self._lanes}{SUFFIXES.get(element, element)}"

    def _masked_store(
        self, element: str, vector: Register, to: Register, mask: Register, depth: int
    ) -> None:
        store = self._intrinsic(
            *(f"llvm.masked.store.{self._named(element)}.p0", "void"),
            *((self._vector(element), vector.name), ("ptr", to.name), ("i32", 1)),
            (self._vector("i1"), mask.name),
        )
        self._block(depth).append(store)

    def _store_step(self, step: Step, value: Value, offset: Value | None = None) -> None:
        offsets = self._register(offset) if offset else None
        if step.op == "add_at":
            value = (
                self._given(self._load_now(step.detail, step.dtype, offsets), step.dtype) + value
            )
        self._store(step.detail, value, offsets)

    def _load_now(self, array: int, dtype: str, offsets: Register | None = None) -> Register:
        """Load in the innermost loop, as that also writes to the array."""
        self._pointer(array)
        moved = offsets or self._splat("i64", "0", 0)
        if offsets or not self._nest.strides[array][-1]:
            return self._load(array, dtype, Register(moved.name, self._depth))
        return self._load(array, dtype)

    def _store(self, array: int, value: Value, offsets: Register | None = None) -> None:
        element, pointer = STORED[value.dtype], self._pointer(array)
        vector = self._register(value.to(UINT8) if value.dtype == BOOL else value)
        kind, step = self._vector(element), self._nest.strides[array][-1] // ITEM_SIZES[value.dtype]
        if not offsets and (self._lanes == 1 or (step == 1 and not self._mask)):
            # Or LLVM would turn a ReLU in place into a masked store, which is slow.
            self._before[-1].append(
                f"store volatile {kind} {vector.name}, ptr {pointer.name}, align 1"
            )
        elif offsets or not 0 < step <= WIDEST_STRIDE:
            name = f"llvm.masked.scatter.{self._named(element)}.v{self._lanes}p0"
            pointers = self._vector("ptr"), self._pointers(array, pointer, offsets).name
            lanes = self._vector("i1"), self._full_mask().name
            scatter = self._intrinsic(
                name, "void", (kind, vector.name), pointers, ("i32", 1), lanes
            )
            self._before[-1].append(scatter)
        else:
            for address, mask, sources in self._pieces(pointer, step, ITEM_SIZES[value.dtype]):
                piece = self._shuffle(element, vector, sources)
                self._masked_store(element, piece, address, mask, self._depth)

    def _reduce(self, step: Step, value: Value) -> None:
        """Combine the values with those so far, which are in memory between the inner loops."""
        array, dtype, combine = step.detail, step.dtype, COMBINE[step.op]
        strides, start = self._nest.strides[array], literal(_identity(step.op, dtype), dtype)
        reduced = [f"%i{axis}" for axis, stride in enumerate(strides[:-1]) if not stride]
        if strides[-1]:
            if reduced:
                so_far = self._given(self._load_now(array, dtype), dtype)
                value = combine(where(self._is_first(reduced), start, so_far), value)
            self._store(array, value)
            return
        if self._mask:
            value = where(self._given(self._mask, BOOL), value, start)
        kind, running = self._vector(TYPES[dtype]), Register(f"%running{array}", self._depth)
        following = self._register(combine(self._given(running, dtype), value))
        initial = self._register(start).name
        self._phis.append(
            f"{running.name} = phi {kind} [{initial}, {{}}], [{following.name}, {{}}]"
        )

        after, half = self._depth + 1, self._lanes // 2
        total = self._given(Register(following.name, after), dtype)
        while half:
            swapped = [lane ^ half for lane in range(self._lanes)]
            other = self._shuffle(TYPES[dtype], self._register(total), swapped)
            total, half = combine(total, self._given(other, dtype)), half // 2
        element, pointer = STORED[dtype], self._pointer(array).name
        if reduced:
            stored = self._emit(f"load {element}, ptr {pointer}", after, is_pure=False)
            so_far = self._given(self._splat(element, stored.name, after), dtype)
            total = combine(where(self._is_first(reduced), start, so_far), total)
        vector = self._register(total).name
        scalar = self._emit(f"extractelement {kind} {vector}, i32 0", after)
        self._after.append(f"store {element} {scalar.name}, ptr {pointer}")

    def _is_first(self, indices: list[str]) -> Value:
        depth = self._depth - 1
        either = reduce(lambda a, b: self._emit(f"or i64 {a}, {b}", depth).name, indices)
        is_first = self._emit(f"icmp eq i64 {either}, 0", depth)
        return self._given(self._splat("i1", is_first.name, depth), BOOL)


def _identity(reduction: str, dtype: str) -> float:
    if reduction == "sum":
        return 0
    if dtype in FLOATS:
        return -math.inf if reduction == "max" else math.inf
    return int(np.iinfo(dtype).min if reduction == "max" else np.iinfo(dtype).max)


def _literal_text(number: Any, dtype: str) -> str:
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(np.dtype(dtype).type(number))).hex()
    return str(bool(number)).lower() if dtype == BOOL else str(np.array(number).astype(dtype))


def _cast(source: str, target: str) -> str:
    is_unsigned, grows = source in (BOOL, UINT8), ITEM_SIZES[target] >= ITEM_SIZES[source]
    if source in FLOATS:
        if target in FLOATS:
            return "fpext" if grows else "fptrunc"
        return "fptoui" if target == UINT8 else "fptosi"
    if target in FLOATS:
        return "uitofp" if is_unsigned else "sitofp"
    return ("zext" if is_unsigned else "sext") if grows else "trunc"
