"""A thread's values, and the changes between two versions of them.

The server stores a state of JSON values and a list of changes for each checkpoint. A value takes
two of its keys: the view under its own name, and the shape under a name that no caller is shown.
"""

import marshal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_128_digest

from .forms import PLAIN, STANDARD_MESSAGES, Forms, Json, is_object

_SHAPE = "__shape__:"

Change = dict[str, Any]


def fingerprint(value: Any, forms: Forms) -> bytes:
    """Tells whether a value has changed. Identity cannot, because nodes edit values in place."""
    try:
        if type(value) in STANDARD_MESSAGES:
            return xxh3_128_digest(marshal.dumps((value.__pydantic_extra__, *value.__dict__.values()), 2), 1)
        # marshal writes any buffer as bytes, whatever its class.
        if not hasattr(value, "dtype"):
            return xxh3_128_digest(marshal.dumps(value, 2))
    except ValueError:
        pass
    return xxh3_128_digest(marshal.dumps(forms.encode(value), 2), 2)


@dataclass(slots=True)
class Value:
    """One key's value. Versions share the items that did not change, and nothing edits them."""

    view: Json
    shape: Json
    parts: list[bytes] | dict[str, bytes] | None = None
    """The fingerprint of each item of a list or field of an object. `shape` then lists them all too."""

    def decode(self, forms: Forms) -> Any:
        value = forms.decode(self.view, self.shape)
        if self.parts is None and type(self.shape) in (list, dict):
            if type(value) is list:
                self.parts = [fingerprint(item, forms) for item in value]
            elif type(value) is dict:
                self.parts = {name: fingerprint(field, forms) for name, field in value.items()}
        return value


Document = dict[str, Value]


def from_state(state: dict[str, Json]) -> Document:
    """The document that the server's state holds."""
    keys = (key for key in state if not key.startswith(_SHAPE))
    return {key: Value(state[key], state.get(_SHAPE + key, PLAIN)) for key in keys}


def revise(old: Value | None, value: Any, forms: Forms) -> Value:
    """The version after `old` that holds `value`. Only what differs is encoded."""
    if type(value) is list:
        return _revise_list(old, value, forms)
    if is_object(value):
        return _revise_object(old, value, forms)
    return Value(*forms.encode(value))


def _revise_list(old: Value | None, items: list[Any], forms: Forms) -> Value:
    prints = [fingerprint(item, forms) for item in items]
    views, shapes = [], []
    known: dict[bytes, tuple[Json, Json]] = {}
    if old is not None and isinstance(old.parts, list):
        if prints[: len(old.parts)] == old.parts:
            views, shapes = old.view.copy(), old.shape.copy()
        else:
            known = dict(zip(old.parts, zip(old.view, old.shape, strict=True), strict=True))
    for at in range(len(views), len(items)):
        shown, shape = known.get(prints[at]) or forms.encode(items[at])
        views.append(shown)
        shapes.append(shape)
    return Value(views, shapes, prints)


def _revise_object(old: Value | None, fields: dict[str, Any], forms: Forms) -> Value:
    prints = {name: fingerprint(field, forms) for name, field in fields.items()}
    views, shapes = {}, {}
    for name, field in fields.items():
        if old is not None and isinstance(old.parts, dict) and old.parts.get(name) == prints[name]:
            views[name], shapes[name] = old.view[name], old.shape[name]
        else:
            views[name], shapes[name] = forms.encode(field)
    return Value(views, shapes, prints)


def changes(old: Document, new: Document) -> list[Change]:
    """What turns the server's copy of `old` into `new`."""
    found: list[Change] = []
    for key in old:
        if key not in new:
            found += {"remove": key}, {"remove": _SHAPE + key}
    for key, after in new.items():
        before = old.get(key)
        if before is not after:
            found.extend(_value_changes(key, before, after))
    return found


def _value_changes(key: str, before: Value | None, after: Value) -> Iterator[Change]:
    both = ((key, after.view), (_SHAPE + key, after.shape))
    old, new = before and before.parts, after.parts
    if isinstance(old, list) and isinstance(new, list):
        replaced, removed, kept = _align(old, new)
        for name, items in both:
            for at, source in replaced:
                yield {"replace_at": (name, at, items[source])}
            if removed:
                yield {"remove_at": (name, removed)}
            if kept < len(new):
                yield {"append": (name, items[kept:])}
    elif isinstance(old, dict) and isinstance(new, dict) and list(new)[: len(old)] == list(old):
        if edited := [field for field in new if old.get(field) != new[field]]:
            yield from ({"merge": (name, {field: fields[field] for field in edited})} for name, fields in both)
    # A node that returns the whole state writes every key, most of them unchanged.
    elif before is None or marshal.dumps((before.view, before.shape), 2) != marshal.dumps((after.view, after.shape), 2):
        yield {"set": both[0]}
        if after.shape != (before.shape if before else PLAIN):
            yield {"set": both[1]}


def _align(old: list[bytes], new: list[bytes]) -> tuple[list[tuple[int, int]], list[int], int]:
    """The (old, new) indices to replace, the old ones to remove, and how many of `new` that accounts for."""
    if new[: len(old)] == old:
        return [], [], len(old)
    surplus = len(old) - len(new)
    wanted = set(new)
    present = set(old)
    removed: list[int] = []
    replaced, kept = [], 0
    for at, item in enumerate(old):
        if kept < len(new) and item == new[kept]:
            kept += 1
        elif kept == len(new) or (new[kept] in present and (item not in wanted or len(removed) < surplus)):
            removed.append(at)
        else:
            replaced.append((at, kept))
            kept += 1
    return replaced, removed, kept
