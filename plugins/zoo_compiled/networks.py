"""Dense networks that share their parameters' memory with torch's modules."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.nn import Inputs, NormalizedReLU
from zoo_compiled import layers
from zoo_compiled.kernels import Call, Floats, flat, zeros
from zoo_compiled.modules import leaves
from zoo_compiled.products import product, weight_gradients
from zoo_compiled.programs import Stage
from zoo_compiled.transposing import transpose

Gradients = dict[Tensor, Floats]  # by parameter, in the layout of `values_of`


def values_of(tensor: Tensor) -> Floats:
    """Return a tensor's memory as an array: [inputs, outputs] for a layer's weights."""
    array: Floats = tensor.detach().numpy().T
    return array


def relaid(tensor: Tensor) -> Tensor:
    """Return an equal tensor, in memory for which `values_of` is contiguous and aligned."""
    return torch.from_numpy(zeros(*reversed(tensor.shape)).T).copy_(tensor.detach())


class Layer:
    def __init__(self, linear: nn.Linear, has_sparse_inputs: bool) -> None:
        self.has_sparse_inputs = has_sparse_inputs
        self.weight, self.bias = linear.weight, linear.bias
        for parameter in self.weight, self.bias:
            parameter.data = relaid(parameter)
        self.inputs, self.outputs = linear.in_features, linear.out_features
        self.activation: type[nn.Module] | None = None
        self.transposed = zeros(self.outputs, self.inputs)  # the weights, for backward passes


class Dense:
    """A chain of linear layers and activations."""

    def __init__(self, *modules: nn.Module, after: "Dense | None" = None) -> None:
        """Take torch's modules in order. A fixed transform at the start is left to `Preparer`.

        `after` is the network whose outputs are this one's inputs, if any.
        """
        self.layers: list[Layer] = []
        self.transform: nn.Module | None = None
        for module in (leaf for each in modules for leaf in leaves(each)):
            if isinstance(module, nn.Linear):
                earlier = self.layers or (after.layers if after else [])
                follows_relu = bool(earlier) and earlier[-1].activation in (nn.ReLU, NormalizedReLU)
                self.layers.append(Layer(module, follows_relu))
            elif self.layers:
                self.layers[-1].activation = type(module)
            else:
                self.transform = module
        self.work = sum(layer.inputs * layer.outputs for layer in self.layers)  # for each row

    def then(self, following: "Dense") -> "Dense":
        """Return the chain of both networks' layers."""
        joined = Dense()
        joined.layers, joined.work = self.layers + following.layers, self.work + following.work
        joined.transform = self.transform or following.transform
        return joined

    def transposing(self, first: int = 1) -> Stage:
        """Return the tasks that must precede backward passes, whenever the weights have changed."""
        return [
            [transpose(values_of(layer.weight), layer.transposed)] for layer in self.layers[first:]
        ]


class Pass:
    """The memory of a network's forward pass on `inputs`, and the calls that compute it.

    Each method takes the rows to work on, so that threads can share a pass.
    """

    def __init__(self, network: Dense, inputs: Floats) -> None:
        self.network = network
        self._values = [inputs, *(zeros(len(inputs), layer.outputs) for layer in network.layers)]
        self._derivatives = {
            layer: zeros(len(inputs), layer.outputs)
            for layer in network.layers
            if layer.activation is nn.SiLU
        }
        self._normalized = {
            layer: (zeros(len(inputs), layer.outputs), zeros(len(inputs)))
            for layer in network.layers
            if layer.activation is NormalizedReLU
        }
        self.inputs, self.outputs = inputs, self._values[-1]

    def forward(self, rows: slice) -> Iterator[Call]:
        for index, layer in enumerate(self.network.layers):
            inputs, outputs = self._values[index][rows], self._values[index + 1][rows]
            weights, biases = values_of(layer.weight), values_of(layer.bias)
            if layer.outputs == 1 and inputs.flags.c_contiguous:
                yield layers.single_output(inputs, flat(weights), biases, flat(outputs))
            else:
                yield from product(inputs, weights, outputs, biases, layer.has_sparse_inputs)
            if layer.activation is nn.ReLU:
                yield layers.relu(flat(outputs))
            elif layer.activation is nn.Tanh:
                yield layers.tanh(flat(outputs))
            elif layer.activation is nn.SiLU:
                yield layers.silu(flat(outputs), flat(self._derivatives[layer][rows]))
            elif layer.activation is NormalizedReLU:
                yield layers.layer_norm(outputs, *(each[rows] for each in self._normalized[layer]))
                yield layers.relu(flat(outputs))

    def backward(
        self,
        rows: slice,
        at_outputs: Floats,
        gradients: Gradients | None,
        at_inputs: Floats | None = None,
        add: bool = False,
    ) -> Iterator[Call]:
        """Take the loss's gradient `at_outputs`, which is overwritten, back through the layers.

        The parameters' gradients go to `gradients`, if given. `at_inputs` gets the gradient at as
        many of the last inputs as it has columns. With `add`, that is added to what it holds.
        """
        upstream = at_outputs
        for index, layer in reversed(list(enumerate(self.network.layers))):
            inputs, outputs = self._values[index][rows], self._values[index + 1][rows]
            if layer.activation is nn.ReLU:
                yield layers.relu_backward(flat(upstream), flat(outputs))
            elif layer.activation is nn.Tanh:
                yield layers.tanh_backward(flat(upstream), flat(outputs))
            elif layer.activation is nn.SiLU:
                yield layers.multiply(flat(upstream), flat(self._derivatives[layer][rows]))
            elif layer.activation is NormalizedReLU:
                kept = (each[rows] for each in self._normalized[layer])
                yield layers.relu_backward(flat(upstream), flat(outputs))
                yield layers.layer_norm_backward(upstream, *kept)
            is_sparse = layer.activation is nn.ReLU
            if gradients is not None:
                sparse = layer.has_sparse_inputs, is_sparse
                yield from weight_gradients(inputs, upstream, gradients[layer.weight], *sparse)
                yield layers.sum_rows(upstream, gradients[layer.bias])
            if index:
                downstream = zeros(*inputs.shape)
                yield from product(upstream, layer.transposed, downstream, None, is_sparse)
                upstream = downstream
            elif at_inputs is not None:
                weights = layer.transposed[:, -at_inputs.shape[1] :]
                yield from product(
                    upstream, weights, at_inputs, at_inputs if add else None, is_sparse
                )


class Preparer:
    """Turns stored observations into a first layer's inputs, as `Inputs` and a transform do."""

    def __init__(self, inputs: Inputs | None, transform: Any) -> None:
        self._transform, self._statistics = transform, None
        if inputs and (moments := inputs.moments):
            self._statistics = (
                moments.mean.numpy(),
                moments.variance.numpy(),
                moments.epsilon,
            )

    def __call__(self, rows: Floats, out: Floats) -> None:
        if self._statistics:
            standardized = out if self._transform is None else np.empty_like(rows)
            if not rows.shape == standardized.shape == (len(rows), len(self._statistics[0])):
                raise ValueError("the observations do not have the network's shape")
            layers.standardize_now(rows, *self._statistics, standardized)
            rows = standardized
        if self._transform is not None:
            self._transform.on_array(rows, out)
        elif rows is not out:
            out[...] = rows

    def begin(self, rows: Floats, out: Floats) -> None:
        """Do the part that a program cannot. `remainder` gives the calls that do the rest."""
        if self._transform is None:
            out[...] = rows
        else:
            self(rows, out)

    def remainder(self, out: Floats) -> list[Call]:
        if self._statistics and self._transform is None:
            return [layers.standardize(out, *self._statistics, out)]
        return []
