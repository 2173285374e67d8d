"""Nothing checks a default, so it often has another type than its field: `amount: Decimal = 0`, `name: str = None`."""

import datetime as dt
import os
import uuid
from typing import Any

from pydantic_core import PydanticUndefined, SchemaValidator, to_jsonable_python

from briskmcp.server.signature.core_schemas import Node, is_authors, nodes_in, with_children, wrapped

MISFIT: Any = PydanticUndefined
_HAVE_TEXT = (uuid.UUID, os.PathLike, dt.date, dt.time)


class Fitter:
    """Makes of a default what validation would have made of it, but runs none of the field's own validators.

    Args:
        field: The type of the field.
        definitions: By reference, the schemas of the whole type that the field belongs to.
    """

    def __init__(self, field: Node, definitions: dict[str, Node]) -> None:
        schema = _without_validators({key: member for key, member in field.items() if key != "ref"})
        if any(node.get("type") == "definition-ref" for node in nodes_in(schema)):
            schema = {"type": "definitions", "schema": schema, "definitions": list(definitions.values())}
        self._validate = SchemaValidator(schema).validate_python

    def __call__(self, value: Any) -> Any:
        """`MISFIT` if it cannot be of that type."""
        try:
            return self._validate(value, by_name=True, extra="forbid")
        except Exception:  # a model's own validators do run, and may raise anything
            return self(to_jsonable_python(value)) if isinstance(value, _HAVE_TEXT) else MISFIT


def _without_validators(node: Node) -> Node:
    if node.get("type", "").startswith("function-") and is_authors(node["function"]["function"]):
        return wrapped(node, lambda _: _without_validators(node.get("schema", {"type": "any"})))
    return node if node.get("type") in ("model", "dataclass") else with_children(node, _without_validators)
