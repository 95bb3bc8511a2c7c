"""Start-up: loads the project, or tells the server why it cannot."""

import asyncio
import importlib.metadata
import json
import re
import sys
import traceback

from .link import Link
from .loop import Loop
from .project import LoadError, Project, enter

_OLDEST_LANGGRAPH = (1, 2, 25)
"""Under a handler such as ours, some older versions let a subgraph write keys outside its output schema."""


def main(project: Project) -> None:
    link = Link()
    loop = Loop(link)
    try:
        enter(project)
        _check_langgraph()
        # Only now, because LangGraph may be missing, and reads the environment as it is imported.
        from .worker import Worker

        worker = Worker(link, project)
        loop.run_until_complete(worker.prepare())
    except BaseException as error:
        link.send(0, json.dumps({"refused": _explain(error).encode(errors="replace").decode()}).encode())
        return
    asyncio.set_event_loop(loop)
    worker.serve(loop)


def _check_langgraph() -> None:
    try:
        version = importlib.metadata.version("langgraph")
    except importlib.metadata.PackageNotFoundError:
        raise LoadError(f"LangGraph is not installed for {sys.executable}. {_install('langgraph')}") from None
    if tuple(map(int, re.findall(r"\d+", version))) < _OLDEST_LANGGRAPH:
        oldest = ".".join(map(str, _OLDEST_LANGGRAPH))
        raise LoadError(f"LangGraph {oldest} or later is needed, and this is {version}. {_install('-U langgraph')}")


def _install(package: str) -> str:
    return f"Run `{sys.executable} -m pip install {package}`, or set GRAPHWIRE_PYTHON to your project's interpreter."


def _explain(error: BaseException) -> str:
    if isinstance(error, LoadError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    ours = (f"{__package__}/", "<frozen importlib", importlib.__file__, asyncio.base_events.__file__)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    said = f"The graph could not be loaded.\n\n{''.join(report.format())}"
    if isinstance(error, ModuleNotFoundError) and error.name:
        said += f"\nInstall the package that has `{error.name}` for {sys.executable}, or set GRAPHWIRE_PYTHON."
    return said.rstrip()
