"""What a graph was made from."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Source:
    """A graph's description with its shapes still symbolic, kept so that it can be sized again."""

    format: str
    name: str
    content: bytes
    """Without the weights."""
    dims: tuple[str, ...] = ()
    """The symbolic dimensions that need a value."""
    folder: str = ""
    """Where the file was, which is where its weights are."""
