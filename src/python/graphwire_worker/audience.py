"""Which models callers may hear, and what they see of the steps inside a node.

Both go out before the node returns, so before anyone knows which key its result goes to. In a graph
that hides some keys, a node is *open* only if its source shows that it writes none of them. Its
conditional edges never are, since what they find out goes to no key.
"""

import ast
import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from langchain_core.runnables.base import RunnableBindingBase
from langgraph.constants import TAG_NOSTREAM
from langgraph.pregel import Pregel

from .keys import Graph

TAG_STREAM = "stream"

Path = tuple[str, ...]
"""The names of a node and of those that it runs inside, outermost first."""

routing: ContextVar[tuple[str, ...]] = ContextVar("routing", default=())
"""The `checkpoint_ns` of each task whose conditional edge the current code runs inside."""


class _Rule(NamedTuple):
    is_open: bool
    shown: frozenset[str]
    """The keys that reach callers from the steps directly inside."""


_CLOSED = _Rule(False, frozenset())


class Audience:
    """The rule for one graph."""

    def __init__(self, graph: Graph, shown: Sequence[str]) -> None:
        self._rules: dict[Path, _Rule] = {}
        self._explained: set[Path] = set()
        self._survey(graph, (), frozenset(shown))
        self.hides_any = not all(rule.is_open for rule in self._rules.values())

    def _survey(self, graph: Graph, path: Path, shown: frozenset[str]) -> None:
        hides = hasattr(graph, "builder") and not graph.builder.channels.keys() <= shown
        self._rules[path] = _Rule(not hides, shown)
        is_agent = (graph.config or {}).get("metadata", {}).get("ls_integration") == "langchain_create_agent"
        for name, node in graph.nodes.items():
            runnable: Any = node.bound
            while isinstance(runnable, RunnableBindingBase):
                runnable = runnable.bound
            if isinstance(runnable, Pregel) and hasattr(runnable, "builder"):
                self._survey(runnable, (*path, name), shown.intersection(runnable.output_channels))
            elif hides:
                written = {"messages"} if is_agent and name in ("model", "tools") else _written_keys(runnable)
                if written and written <= shown:
                    self._rules[*path, name] = _Rule(True, shown)

    def _rule(self, path: Path) -> _Rule:
        """That of the nearest graph or open node around `path`."""
        if rule := self._rules.get(path):
            return rule
        around = self._rule(path[:-1])
        return around if around.is_open else _CLOSED

    def _in_closed_edge(self) -> bool:
        return any(not self._rule(_path(place.split("|"))[:-1]).is_open for place in routing.get())

    def shown_keys(self, ns: Sequence[str]) -> frozenset[str]:
        """The keys that callers see of a step with this `ns`."""
        if not ns:
            return self._rules[()].shown
        return (_CLOSED if self._in_closed_edge() else self._rule(_path(ns))).shown

    def hears(self, place: str, tags: Sequence[str]) -> bool:
        """Whether a model with `tags` streams, when it is called at the `checkpoint_ns` `place`."""
        is_open = self._rule(_path(place.split("|"))).is_open and not self._in_closed_edge()
        return TAG_NOSTREAM not in tags and (TAG_STREAM in tags or is_open)

    def explain_once(self, place: str, tags: Sequence[str]) -> str | None:
        """What the graph's author should know of a model that is not heard."""
        path = _path(place.split("|"))
        if TAG_NOSTREAM in tags or self._in_closed_edge() or path in self._explained:
            return None
        self._explained.add(path)
        return (
            f"A model in node `{'/'.join(path)}` streams no tokens, because the node may write a key that is not in "
            f'the output schema. To stream them, tag the model: `model.with_config(tags=["{TAG_STREAM}"])`.'
        )


def _path(ns: Sequence[str]) -> Path:
    # LangGraph puts a number after a task that calls a graph more than once.
    return tuple(part.partition(":")[0] for part in ns if not part.isdigit())


def _written_keys(node: Any) -> set[object]:
    """The keys in a node's `return` statements, and `None` if it may write others."""
    function: Any = getattr(node, "func", None) or getattr(node, "afunc", None)
    while isinstance(function, partial):
        function = function.func
    try:
        source = inspect.getsource(function)
        # Indented source cannot be dedented if it holds text of several lines.
        parts = list(ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source)))
    except (OSError, TypeError, SyntaxError):
        return {None}
    # The source of a lambda is the whole line that it is on.
    if getattr(function, "__name__", "") == "<lambda>" or any(map(_writes_otherwise, parts)):
        return {None}
    return {key for part in parts if isinstance(part, ast.Return) for key in _keys(part.value)}


def _writes_otherwise(part: ast.AST) -> bool:
    return isinstance(part, ast.Yield | ast.YieldFrom) or "Send" in (getattr(part, "id", ""), getattr(part, "attr", ""))


def _keys(returned: ast.expr | None) -> list[object]:
    match returned:
        case None | ast.Constant(value=None):
            return []
        case ast.Dict(keys=keys):
            return [key.value if isinstance(key, ast.Constant) else None for key in keys]
        case ast.Call(func=ast.Name(id="Command"), args=[], keywords=given):
            return [key for argument in given if argument.arg in ("update", None) for key in _keys(argument.value)]
    return [None]
