"""The checksums that runs and datasets record, as a name alone does not say what was run."""

from collections.abc import Mapping

from zoo.plugins.imports import package

ENV = "env"  # the env's code and the values that it reads, which no setting changes
BUILT = "built_env"  # its wrappers, and its attributes after a reset, such as a table from a file
OPPONENT = "opponent"  # the policy behind env.opponent
EVAL_ENV = "eval_env"  # all of those three for the evaluation env, if the run has its own
AGENT = "agent"  # the agent's code. A network or the like from a module is under its module:Name.
DIFFERENCES = {ENV: "code", BUILT: "attributes or wrappers", OPPONENT: "opponent"}


def is_anonymous(name: str) -> bool:
    """Return True for a recorded name that unrelated envs or agents share."""
    return package(name) in ("", "unknown", "<factory>", "__main__")


def env_difference(
    first: Mapping[str, str], second: Mapping[str, str], same_settings: bool
) -> str | None:
    """Return what two envs are known to differ in. Other settings explain all but other code."""
    for key in DIFFERENCES if same_settings else [ENV]:
        if key in first and key in second and first[key] != second[key]:
            return DIFFERENCES[key]
    return None
