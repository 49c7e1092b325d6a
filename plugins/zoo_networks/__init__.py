"""Networks that turn an observation into features."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_networks(register: Callable[..., None]) -> None:
    register("mlp", "zoo_networks.layers:mlp", summary="Dense layers over the flattened input")
    register("cnn", "zoo_networks.layers:cnn", summary="Convolutions, and then dense layers")
    register("cnn-small", "zoo_networks.layers:small_cnn", summary="A CNN for small images")
