"""Rewrites a traced policy so that `.to(device)` and `.double()` apply to all of it.

A trace keeps the policy's tensors as constants, and writes "cpu" and "float32" into its operations.
"""

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram

aten = torch.ops.aten
LIKE = "device_and_dtype"  # an empty buffer, which moves with the weights


def movable(program: ExportedProgram) -> ExportedProgram:
    """Return the program with parameters and buffers, and with no device in its graph."""
    module = program.module()
    for node in list(module.graph.nodes):
        if node.op == "get_attr":
            _register(module, node)
        elif node.op == "call_module":  # the checks of the inputs, which the next trace adds again
            module.graph.erase_node(node)
    module.register_buffer(LIKE, torch.empty(0))
    _follow_the_weights(module.graph)
    module.recompile()

    example, _ = program.example_inputs
    shapes = ({0: torch.export.Dim("batch")},) * len(example)
    with torch.no_grad():
        program = torch.export.export(module, example, dynamic_shapes=shapes, strict=False)
    _drop_assertions(program.graph)
    program.graph_module.recompile()
    return program


def _register(module: fx.GraphModule, node: fx.Node) -> None:
    """Turn the constant that `node` reads into a frozen parameter, or else a buffer."""
    path, _, name = str(node.target).rpartition(".")
    owner = module.get_submodule(path)
    if isinstance(tensor := getattr(owner, name), Tensor):
        delattr(owner, name)
        if tensor.is_floating_point():
            owner.register_parameter(name, nn.Parameter(tensor.detach(), requires_grad=False))
        else:
            owner.register_buffer(name, tensor.detach())


def _drop_assertions(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)


def _follow_the_weights(graph: fx.Graph) -> None:
    """Give the weights' device or type to each result for which the trace names its own."""
    _drop_assertions(graph)
    for node in list(graph.nodes):
        arguments = [*node.args, *node.kwargs.values()]
        is_named = any(v is torch.float32 or isinstance(v, torch.device) for v in arguments)
        if not (is_named or _is_promoted(node)) or not isinstance(node.meta.get("val"), Tensor):
            continue
        users, dtype = list(node.users), node.meta["val"].dtype
        is_cast = getattr(node.target, "overloadpacket", None) is aten.to
        with graph.inserting_before(node.next):
            like = graph.get_attr(LIKE)
            if dtype is not torch.float32:
                like = graph.call_function(aten.new_empty.default, (like, [0]), {"dtype": dtype})
            source = node.args[0] if is_cast else node
            result = graph.call_function(aten.type_as.default, (source, like))
            if is_cast and any(each is True for each in arguments):  # it was asked to copy
                result = graph.call_function(aten.clone.default, (result,))
        result.meta["val"] = node.meta["val"]
        for user in users:
            user.replace_input_with(node, result)
        if is_cast:
            graph.erase_node(node)


def _is_promoted(node: fx.Node) -> bool:
    """Return True if `node` makes floats of integers, as dividing an image's bytes does."""

    def holds_floats(each: fx.Node) -> bool:
        value = each.meta.get("val")
        return isinstance(value, Tensor) and value.is_floating_point()

    inputs = [each for each in node.all_input_nodes if isinstance(each.meta.get("val"), Tensor)]
    return holds_floats(node) and bool(inputs) and not any(map(holds_floats, inputs))
