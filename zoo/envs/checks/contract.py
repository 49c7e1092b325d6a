"""Gymnasium's contract for what an env returns, as functions that convert a value or refuse it.

A value of another type is converted if that keeps it, apart from the rounding of floats.
"""

import inspect
import math
import reprlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy import ndarray  # `np.ndarray` takes a slow lookup, in every step
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.global_rng import seeded_start
from zoo.protocols.capabilities import RAW_RETURN, SUCCESS

Env = gymnasium.Env[Any, Any]
Converter = Callable[[Any], Any]

LARGEST = float(np.finfo(np.float32).max)  # networks compute in float32
SHORT = 64  # up to this many numbers, Python sums a vector sooner than numpy checks it
WATCHED = 64  # values of a wider type, after which a cast to a Box is judged
JITTER = 1e-6  # an entry that varies by less counts as constant
OLD_API = (
    "That is the old Gym API. Update it as in Gymnasium's migration guide, or wrap it in "
    "shimmy's GymV21CompatibilityV0"
)
OLD_RESET = f"reset did not return (observation, info). {OLD_API}"
FIVE = "(observation, reward, terminated, truncated, info)"
OLD_STEP = f"step returned 4 values, and not {FIVE}. {OLD_API}"


class ContractError(ZooError):
    """An env returned what it must not. The boundary adds the env's name and the step."""


class BrokenEnv(ZooError):
    """A `ContractError` with that name and step."""


class BuildError(ZooError):
    """An env's constructor raised an error."""


class NotRepeated(ZooError):
    """An env could not be brought back to a saved state. The message says why."""


def explained(name: str, where: str, error: Exception) -> Exception:
    """Return the error to raise for one that came from an env, or from checking its results."""
    cause: object = error if isinstance(error, ContractError) else None
    if "(expected 5, got 4)" in str(error):  # a wrapper met the old API
        cause = OLD_STEP
    elif "unpack" in str(error) and _was_raised_in(error, "gymnasium.wrappers"):
        cause = f"step did not return {FIVE}"
    if cause:
        broken = BrokenEnv(f"{name} broke Gymnasium's contract in {where}: {cause}.")
        broken.__cause__ = error
        return broken
    if not isinstance(error, ZooError):
        error.add_note(f"{name} raised that in {where}.")
    return error


def _was_raised_in(error: Exception, package: str) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith(package)


def takes(function: Callable[..., Any], name: str) -> bool:
    """Return True if `function` accepts the keyword argument `name`."""
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


class Reset:
    """Calls an env's `reset(seed, options)`, which may lack either argument or both."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.takes_seed, self.takes_options = takes(env.reset, "seed"), takes(env.reset, "options")

    def __call__(self, seed: int | None, options: Any) -> tuple[Any, dict[Any, Any]]:
        match self.unchecked(seed, options):
            case (observation, {} | None as info):
                return observation, dict(info or {})
        raise ContractError(OLD_RESET)

    def unchecked(self, seed: int | None, options: Any) -> Any:
        arguments = {"seed": seed} if self.takes_seed else {}
        if self.takes_options:
            arguments["options"] = options
        elif options:
            raise ContractError("reset was given options, and takes none")
        try:
            with seeded_start:
                return self._env.reset(**arguments)
        except ValueError as error:
            if "values to unpack (expected 2" in str(error):  # in the env's own wrapper
                raise ContractError(OLD_RESET) from error
            raise


def unpack_step(result: Any) -> tuple[Any, ...]:
    count = len(result) if isinstance(result, tuple | list) else None
    if count == 4:
        raise ContractError(OLD_STEP)
    if count != 5:
        raise ContractError(f"step returned {_shown(result)}, and not {FIVE}")
    return tuple(result)


def as_reward(value: Any) -> float:
    reward = _one_number(value, "the reward")
    if not abs(reward) <= LARGEST:
        raise ContractError(f"the reward is {reward}, and has to be a finite float32")
    return reward


def as_flag(value: Any, name: str) -> bool:
    return value is not None and bool(_one_number(value, name))


def as_info(value: Any) -> dict[Any, Any]:
    if type(value) is not dict and not isinstance(value, Mapping | None):
        raise ContractError(f"the info is {_shown(value)}, and has to be a dict")
    return dict(value or {})


def as_metric(value: Any, name: str) -> float:
    """Convert a value of an episode's last info. None and NaN say that the episode has none."""
    what = f"'{name}' in the last info of an episode"
    try:
        metric = math.nan if value is None else _one_number(value, what)
        if math.isinf(metric) or (name == RAW_RETURN and math.isnan(metric)):
            raise ContractError(f"{what} is {value}, and has to be finite")
    except ContractError as error:
        if name == SUCCESS:  # the env has not declared it, and may mean something else by it
            return math.nan
        raise ZooError(f"The env reports a metric that zoo cannot average: {error}.") from error
    return metric


def converter(space: Space[Any], what: str = "the observation") -> Converter:
    """Return a function that gives a copy of a value, in the types of `space`.

    A Box's bounds are not enforced: many envs overstep theirs, and networks do not rely on them.
    """
    match space:
        case spaces.Dict():
            by_key = {key: converter(part, f"{what}[{key!r}]") for key, part in space.items()}
            return partial(_convert_dict, by_key, what)
        case spaces.Tuple():
            parts = [converter(part, f"{what}[{i}]") for i, part in enumerate(space.spaces)]
            return partial(_convert_tuple, parts, space, what)
        case spaces.Box() if len(space.shape) == 1 and space.shape[0] <= SHORT:
            return partial(_convert_short_vector, space.dtype, space.shape, _BoxCast(space, what))
        case spaces.Box():
            return _BoxCast(space, what)
        case spaces.Discrete():
            start = int(space.start)
            return partial(_convert_discrete, start, start + int(space.n), space, what)
        case spaces.MultiDiscrete():
            stop = space.start + space.nvec
            return partial(_within, space=space, what=what, start=space.start, stop=stop)
        case spaces.MultiBinary():
            return partial(_within, space=space, what=what, start=0, stop=2)
    return deepcopy


def _convert_dict(parts: Mapping[str, Converter], what: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ContractError(f"{what} is {_shown(value)}, and its space is a Dict")
    if missing := [key for key in parts if key not in value]:
        raise ContractError(f"{what} lacks the key {missing[0]!r} of its space")
    return {key: part(value[key]) for key, part in parts.items()}


def _convert_tuple(
    parts: list[Converter], space: Space[Any], what: str, value: Any
) -> tuple[Any, ...]:
    is_sequence = isinstance(value, tuple | list) or np.ndim(value) > 0
    if not is_sequence or len(value) != len(parts):
        raise ContractError(f"{what} is {_shown(value)}, and its space is {space}")
    return tuple(part(item) for part, item in zip(parts, value, strict=True))


_is_watching = ContextVar("is_watching", default=False)


@contextmanager
def refusing_merged_readings(is_on: bool) -> Iterator[None]:
    """Have the converters that are made in the block watch what their casts lose."""
    token = _is_watching.set(is_on)
    try:
        yield
    finally:
        _is_watching.reset(token)


class _BoxCast:
    """Casts values to a Box's dtype, and refuses a rounding that leaves nothing of their spread."""

    def __init__(self, space: spaces.Box, what: str) -> None:
        self._space, self._what = space, what
        is_watched = _is_watching.get() and space.dtype in (np.float16, np.float32)
        self._left = WATCHED if is_watched else 0
        self._low: Any = np.inf
        self._high: Any = -np.inf

    def __call__(self, value: Any) -> NDArray[Any]:
        cast = _cast(value, self._space, self._what)
        if self._left and (given := _numbers(value, self._what)).dtype != cast.dtype:
            given = given.reshape(cast.shape).astype(float)
            self._low, self._high = np.minimum(self._low, given), np.maximum(self._high, given)
            self._left -= 1
            if not self._left:
                self._refuse_merged(np.spacing(np.abs(cast)))
        return cast

    def _refuse_merged(self, resolution: NDArray[Any]) -> None:
        spread = self._high - self._low
        if (merged := (spread > JITTER) & (spread < resolution)).any():
            low, high = (np.ravel(each)[merged.argmax()] for each in (self._low, self._high))
            raise ContractError(
                f"{self._what} varies between {low} and {high}, which the {self._space.dtype} of "
                "its space cannot tell apart. Give that Box dtype=np.float64"
            )


def _convert_short_vector(dtype: object, shape: object, cast: _BoxCast, value: Any) -> NDArray[Any]:
    is_right = type(value) is ndarray and value.dtype is dtype and value.shape == shape
    if is_right and abs(sum(value.tolist(), 0.0)) <= LARGEST:
        return value.copy()  # type: ignore[no-any-return]
    return cast(value)


def _convert_discrete(start: int, stop: int, space: Space[Any], what: str, value: Any) -> Any:
    if type(value) is int and start <= value < stop:
        return value
    return _within(value, space, what, start, stop)[()]


def _within(value: Any, space: Space[Any], what: str, start: Any, stop: Any) -> NDArray[Any]:
    array = _cast(value, space, what)
    if ((array < start) | (array >= stop)).any():
        raise ContractError(f"{what} is {_shown(value)}, which lies outside its space, {space}")
    return array


def _cast(value: Any, space: Space[Any], what: str) -> NDArray[Any]:
    array, shape, dtype = _numbers(value, what), space.shape or (), np.dtype(space.dtype)
    if array.shape != shape:
        if {array.shape, shape} != {(), (1,)}:
            raise ContractError(
                f"{what} has the shape {array.shape}, and its space, {space}, has {shape}"
            )
        array = array.reshape(shape)
    if array.dtype.kind == "f" and not float(np.abs(array).max(initial=0)) <= LARGEST:
        worst = array.flat[np.abs(array).argmax()]
        raise ContractError(f"{what} holds {worst}, and has to be finite in float32")
    if array.dtype == dtype:
        return array.copy()
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
    kept = np.isfinite(cast) if dtype.kind == "f" else cast == array
    if not kept.all():
        raise ContractError(
            f"{what} holds {array.flat[kept.argmin()]}, which the {dtype} of its space, {space}, "
            "cannot hold"
        )
    return cast


def _one_number(value: Any, what: str) -> float:
    if isinstance(value, int | float | np.floating | np.integer | np.bool_):
        return float(value)
    array = _numbers(value, what)
    if array.size != 1:
        raise ContractError(f"{what} is {_shown(value)}, and has to be one number")
    return float(array.item())


def _numbers(value: Any, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(value)
        if array.dtype == object:  # such as a row of a table with mixed columns, or a Fraction
            array = np.reshape([item.__float__() for item in array.flat], array.shape)
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise ContractError(f"{what} is {_shown(value)}, which is not numeric") from error
    if array.dtype.kind not in "biuf":
        raise ContractError(f"{what} is {_shown(value)}, which is not numeric")
    return array


def _shown(value: Any) -> str:
    return " ".join(reprlib.repr(value).split())
