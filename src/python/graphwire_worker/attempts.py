"""The runtime that every task of a run inherits. It tells when one starts again."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from langgraph.runtime import Runtime

_FIELDS = tuple(field.name for field in fields(Runtime))

_InDictionary: Any = type("_InDictionary", (), dict.fromkeys(_FIELDS))
"""Hides the slots of `Runtime`. A runtime is copied for every task, and a `__dict__` is copied in one call."""


@dataclass(frozen=True, kw_only=True)
class WatchedRuntime(_InDictionary, Runtime[Any]):  # type: ignore[misc]  # mypy cannot see that `Runtime` is frozen.
    """LangGraph stamps a task's runtime with the number of each attempt, just before making it."""

    on_retry: Callable[[str], None]
    """Takes the task's `checkpoint_ns`."""

    def merge(self, other: Runtime[Any]) -> "WatchedRuntime":
        merged = Runtime.merge(self, other)
        return self.override(**{name: getattr(merged, name) for name in _FIELDS})

    def override(self, **overrides: Any) -> "WatchedRuntime":
        copy = object.__new__(WatchedRuntime)
        copy.__dict__.update(self.__dict__, **overrides)
        return copy

    def patch_execution_info(self, **overrides: Any) -> Runtime[Any]:
        if (info := self.execution_info) is None:
            return Runtime.patch_execution_info(self, **overrides)
        if overrides == {"node_attempt": info.node_attempt}:
            return self
        if overrides.get("node_attempt", 1) > 1:
            self.on_retry(info.checkpoint_ns)
        return self.override(execution_info=info.patch(**overrides))
