"""Works out the checksums that tell apart two envs, or two agents, of one name."""

from types import FunctionType

from gymnasium.envs.registration import EnvSpec, load_env_creator

from zoo.envs.builder import EnvDescription
from zoo.envs.global_rng import seeded_globals
from zoo.envs.layers import INNER, wrapper_layers
from zoo.plugins.checksums import checksum, is_installed
from zoo.policies.opponents import stored_opponent
from zoo.protocols.dataset import Dataset
from zoo.protocols.policy import Policy
from zoo.protocols.provenance import AGENT, BUILT, ENV, OPPONENT


def run_checksums(agent: type, env: EnvDescription | None, data: Dataset | None) -> dict[str, str]:
    """Return what a run records. With no `env`, its env is that of its `data`."""
    of_data = {} if data is None else data.env_checksums
    return {AGENT: checksum((agent, _patches(agent))), **(env_checksums(env) if env else of_data)}


def env_checksums(env: EnvDescription) -> dict[str, str]:
    """Return the env's checksums. This opens it once or twice, one copy at a time."""
    code, parts, attributes = _look_at_a_copy(env)
    if attributes:  # what differs between two copies, such as a clock's reading, defines nothing
        attributes &= _look_at_a_copy(env)[2]
    checksums = {ENV: code, BUILT: checksum((parts, sorted(attributes)))}
    opponent = env.wrapping.opponent
    if isinstance(opponent, Policy):
        is_storable = bool(opponent.kind)  # then its state is all that there is to it
        stored = opponent.config, opponent.state_dict()
        checksums[OPPONENT] = checksum(stored if is_storable else opponent)
    elif weights := stored_opponent(env):
        checksums[OPPONENT] = checksum((weights.config, weights.state))
    return checksums


def _look_at_a_copy(env: EnvDescription) -> tuple[str, str, set[tuple[int, str, str]]]:
    """Return checksums of a new copy's code, its other parts, and each attribute of the user's."""
    with seeded_globals(0), env.against_random()() as built:
        built.reset(seed=0)
        *wrappers, base = wrapper_layers(built)
        own = [each for each in (*wrappers, base) if not is_installed(type(each).__module__)]
        attributes = {
            (depth, name, checksum({name: value}, skips_handles=True))
            for depth, layer in enumerate(own)
            for name, value in vars(layer).items()
            if layer is base or name not in INNER
        }
        parts = list(map(type, own)), getattr(base, "spec", None), _patches(type(base))
        code = checksum((_maker(env.target), type(base)))
        others = checksum(parts, skips_handles=True)
    return code, others, attributes


def _maker(target: object) -> object:
    """Return what makes the env: `target`, or what is registered for a Gymnasium id."""
    if not isinstance(spec := getattr(target, "spec", None), EnvSpec):
        return target
    entry_point = spec.entry_point
    return spec, load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _patches(cls: type) -> list[tuple[str, object]]:
    """Return what a user may have changed on a class: its constants, and methods of their own."""

    def is_users(member: object) -> bool:
        if not isinstance(member, FunctionType):
            return False
        return not is_installed(str(member.__globals__.get("__name__")))

    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [(name, member) for name, member in members if name.isupper() or is_users(member)]
