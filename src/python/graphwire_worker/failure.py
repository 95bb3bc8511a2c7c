"""Exceptions as errors for the caller, and as tracebacks for the log."""

import os
import re
import traceback
from collections.abc import Sequence

from langgraph.errors import GraphRecursionError, InvalidUpdateError

from .checkpointer import UnstorableError
from .forms import text
from .link import Frame

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|HOOK", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")
_URL_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]+")
_SHORTEST_SECRET = 8
_LONGEST_MESSAGE = 2000


class RefusalError(Exception):
    """Ends a run with one of the server's error codes."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def failed(
    error: BaseException, nodes: Sequence[tuple[str, BaseException]], recursion_limit: int, is_discreet: bool
) -> Frame:
    """The ending of a run that raised `error`. `nodes` are those that raised anything, innermost first.

    A discreet one leaves out what the exception says, which may quote a hidden key.
    """
    node = next((node for node, raised in nodes if raised is error and node), None)
    said = str(error).partition("\nFor troubleshooting, visit")[0]
    quoted, trace = "" if is_discreet else said, None
    if isinstance(error, RefusalError):
        code = error.code
    elif isinstance(error, GraphRecursionError):
        code = "recursion_limit"
        said = (
            f"The run did not end within its recursion_limit of {recursion_limit} supersteps, of which the input is "
            "one. Raise the limit, or check that the graph's loop can end."
        )
    elif isinstance(error, InvalidUpdateError | UnstorableError):
        code = "conflicting_writes" if "one value per step" in said else "invalid_update"
        # LangGraph quotes a value that it cannot use as an update.
        if is_discreet and isinstance(error, InvalidUpdateError) and code == "invalid_update":
            said = "A node made an update that does not suit the graph."
    else:
        code, trace = "node_failed", _traceback(error)
        culprit = f"Node `{node}`" if node else "The graph"
        said = f"{culprit} failed: {type(error).__name__}: {quoted}".removesuffix(": ")
    return {"failed": {"error": {"code": code, "message": _for_callers(said)}, "traceback": trace}}


def _for_callers(message: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            message = message.replace(value, "[redacted]")
    # Cut well past the end first, since the patterns take quadratic time on some text.
    message = _URL_PASSWORD.sub(r"\1[redacted]@", message[: 4 * _LONGEST_MESSAGE])
    return text(_URL_QUERY.sub(r"\1[redacted]", message)[:_LONGEST_MESSAGE])


def _traceback(error: BaseException) -> str:
    """Leaves out the exceptions' messages, which may quote what a user wrote."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    parts = (
        f"Traceback (most recent call last):\n{''.join(traceback.format_tb(link.__traceback__))}{type(link).__name__}"
        for link in reversed(chain)
    )
    return text("\n\nwhich led to:\n\n".join(parts))
