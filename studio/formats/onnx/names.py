"""Op names and module paths."""

import re
from collections.abc import Iterable, Sequence

from onnx import NodeProto, ValueInfoProto

SCOPES_KEY = "pkg.torch.onnx.name_scopes"
FOLDED_KEY = "pkg.onnxscript.optimizer.folded_from"
_NO_SCOPE = "_empty_nn_module_stack_from_metadata_hook"
"""What the exporter writes for nodes that its own passes added."""
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


class FreshNames:
    """Hands out names that differ from each other and from those taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def like(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}#{self._uses[wanted]}"
        self._uses[name] = 1
        return name


def unique_node_names(nodes: Sequence[NodeProto]) -> list[str]:
    """An unnamed node gets the name that ONNX Runtime's profiler gives it, which skips Constants when counting."""
    unused = {node.name for node in nodes if node.name}
    fresh = FreshNames(unused)
    names, index = [], 0
    for position, node in enumerate(nodes):
        is_constant = node.op_type == "Constant"
        if node.name in unused:
            unused.remove(node.name)
            names.append(node.name)
        else:
            names.append(fresh.like(node.name or f"{node.op_type}_{position if is_constant else index}"))
        index += not is_constant
    return names


def folded_paths(value: ValueInfoProto) -> list[str]:
    """The paths of the parameters and buffers that the exporter's optimiser folded into this tensor."""
    lists = (entry.value for entry in value.metadata_props if entry.key == FOLDED_KEY and isinstance(entry.value, str))
    return [name for listed in lists for name in map("".join, _QUOTED.findall(listed)) if "." in name]


def module_path(node: NodeProto) -> str:
    """From the dynamo exporter's scopes, or else from a name like `/encoder/layer.0/MatMul`."""
    for entry in node.metadata_props:
        if entry.key == SCOPES_KEY:
            scopes = _QUOTED.findall(entry.value)
            return "".join(scopes[-2]) if len(scopes) > 1 and _NO_SCOPE not in entry.value else ""
    parts: list[str] = []
    for scope in filter(None, node.name.partition(";")[0].split("/")[:-1]):
        if parts and scope.startswith(f"{parts[-1]}."):
            parts.pop()  # The child of a `Sequential` repeats its parent's name: `/layer1/layer1.0/`.
        parts.append(scope)
    return ".".join(parts)
