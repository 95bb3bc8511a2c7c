"""Exceptions as errors for the caller, and as tracebacks for the log."""

import os
import re
import traceback
from collections.abc import Sequence

from langgraph.errors import GraphRecursionError, InvalidUpdateError
from pydantic import ValidationError

from .checkpointer import UnstorableError
from .forms import text
from .link import Frame

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|HOOK", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")
_URL_QUERY = re.compile(r"\?[\w.%&\[\]-]+=\S+")
_SHORTEST_SECRET = 8
_LONGEST_MESSAGE = 2000


class RefusalError(Exception):
    """Ends a run with one of the server's error codes."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def failed(
    error: BaseException, nodes: Sequence[tuple[str, BaseException]], recursion_limit: int, hides_keys: bool
) -> Frame:
    """The ending of a run that raised `error`. `nodes` are those that raised anything, innermost first.

    What an exception says may quote a hidden key, so if there are any, browsers get a message without it.
    """
    node = next((node for node, raised in nodes if raised is error and node), None)
    said = str(error).partition("\nFor troubleshooting, visit")[0]
    discreet = trace = None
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
        if isinstance(error, InvalidUpdateError) and code == "invalid_update":
            discreet = "A node made an update that does not suit the graph."
    else:
        code, trace = "node_failed", _traceback(error)
        culprit = f"Node `{node}`" if node else "The graph"
        raised = f"{culprit} failed: {type(error).__name__}: "
        said, discreet = ((raised + detail).removesuffix(": ") for detail in (said, _fields_at_fault(error)))
    for_browsers = _for_callers(discreet) if discreet and hides_keys else None
    told = {"code": code, "message": _for_callers(said)}
    return {"failed": {"error": told, "for_browsers": for_browsers, "traceback": trace}}


def _fields_at_fault(error: BaseException) -> str:
    """What Pydantic refused, without the values, so that a caller can still mend its own input."""
    faults = error.errors() if isinstance(error, ValidationError) else []
    return ", ".join(f"{fault['loc'][0]} ({fault['type']})" for fault in faults if fault["loc"])


def _for_callers(message: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            message = message.replace(value, "[redacted]")
    # Cut well past the end first, since that pattern takes quadratic time on some text.
    message = _URL_PASSWORD.sub(r"\1[redacted]@", message[: 4 * _LONGEST_MESSAGE])
    return text(_URL_QUERY.sub("?[redacted]", message)[:_LONGEST_MESSAGE])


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
