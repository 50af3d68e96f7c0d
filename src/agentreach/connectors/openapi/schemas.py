"""Writes out the schema of one tool's arguments, within a size that a prompt can bear.

It is filled in level by level. Where the room ends, a field keeps its type and takes any content.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

from agentreach.connectors.openapi.document import Node
from agentreach.connectors.openapi.shapes import Shape, Shapes

ROOM_BYTES = 12_000
OUTER_ROOM_BYTES = 40_000  # for the arguments themselves and the body's own fields

_MAX_DEPTH = 12


@dataclass(slots=True)
class _Place:
    shape: Shape
    written: Node
    parent: "_Place | None"
    depth: int  # in the value, so a choice has that of its parent
    steps: int = 0  # in the schema
    definition: str = ""  # its name under $defs, once it turns out to contain itself


class _Writer:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._pending: deque[_Place] = deque()
        self._defined: dict[str, _Place] = {}
        self._spent = 0
        self.is_cut = False

    def write(self, arguments: Node) -> Node:
        root = _Place(Shape(), {}, None, 0)
        shapes = {name: self._shapes.of(schema) for name, schema in arguments.items()}
        self._spent = sum(shape.size for shape in shapes.values())
        written = {name: self._place(shape, root, 1) for name, shape in shapes.items()}
        while self._pending:
            self._fill(self._pending.popleft())
        definitions = {name: _moved(place) for name, place in self._defined.items()}
        return {"properties": written} | ({"$defs": definitions} if definitions else {})

    def _place(self, shape: Shape, parent: _Place, depth: int) -> Node:
        if not (shape.has_children or shape.required):
            return shape.finished
        self._pending.append(place := _Place(shape, dict(shape.finished), parent, depth, parent.steps + 1))
        return place.written

    def _fill(self, place: _Place) -> None:
        written = place.written
        below = place.depth + 1
        if earlier := _same_above(place):
            self._refer(place, earlier)
            return
        children = self._shapes.children(place.shape)
        room = OUTER_ROOM_BYTES if place.depth == 1 else ROOM_BYTES
        if place.steps > _MAX_DEPTH or self._spent + children.size > room:
            self.is_cut = True
            written.pop("additionalProperties", None)
            return
        self._spent += children.size
        if children.fields:
            written["properties"] = {
                name: self._place(it, place, below) for name, it in children.fields.items()
            }
        if children.required:
            written["required"] = children.required
        written |= {key: self._place(it, place, below) for key, it in children.inner.items()}
        if children.choices:
            written["anyOf"] = [self._place(it, place, place.depth) for it in children.choices]
            written["anyOf"] += [{"type": "null"}] if place.shape.nullable else []

    def _refer(self, place: _Place, earlier: _Place) -> None:
        place.written.pop("additionalProperties", None)
        if earlier.depth == place.depth:  # a choice that leads back to itself says nothing, and never ends
            return
        if not earlier.definition:
            name = (earlier.shape.structure or earlier.shape).name or "Part"
            earlier.definition = f"{name}_{len(self._defined) + 1}" if name in self._defined else name
            self._defined[earlier.definition] = earlier
        self._spent += 2 * len(earlier.definition) + 40
        reference: Node = {"$ref": f"#/$defs/{earlier.definition}"}
        _replace(
            place.written, {"anyOf": [reference, {"type": "null"}]} if place.shape.nullable else reference
        )


def arguments_schema(arguments: Node, required: list[str], shapes: Shapes) -> tuple[Node, bool]:
    """From the document's schema of each argument. Also tells whether anything was cut."""
    writer = _Writer(shapes)
    schema: dict[str, Any] = {"type": "object", **writer.write(arguments), "additionalProperties": False}
    return schema | ({"required": required} if required else {}), writer.is_cut


def _same_above(place: _Place) -> _Place | None:
    structure = place.shape.structure or place.shape
    above = place.parent
    while above and (above.shape.structure or above.shape) is not structure:
        above = above.parent
    return above


def _moved(place: _Place) -> Node:
    definition = dict(place.written)
    _replace(place.written, {"$ref": f"#/$defs/{place.definition}"})
    return definition


def _replace(written: Node, content: Node) -> None:
    """In place, since its parent holds it already. The description stays."""
    kept = {"description": written["description"]} if "description" in written else {}
    written.clear()
    written.update(content | kept)
