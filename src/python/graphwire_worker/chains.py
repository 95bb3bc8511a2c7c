"""Chains that no callback handler listens to, without the work of telling nobody.

Every node is such a chain unless the app traces. A handler that listens gets LangChain's own managers.
"""

import asyncio
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager, AsyncCallbackManagerForChainRun, BaseCallbackHandler
from langchain_core.utils.uuid import uuid7

_start_heard_chain = AsyncCallbackManager.on_chain_start


async def start_chain(
    self: AsyncCallbackManager, serialized: dict[str, Any] | None, inputs: Any, run_id: UUID | None = None, **about: Any
) -> AsyncCallbackManagerForChainRun:
    """Takes the place of `AsyncCallbackManager.on_chain_start`."""
    if _listens(self.handlers):
        return await _start_heard_chain(self, serialized, inputs, run_id, **about)
    return _UnheardChain(
        run_id=run_id or uuid7(),
        handlers=self.handlers,
        inheritable_handlers=self.inheritable_handlers,
        parent_run_id=self.parent_run_id,
        tags=self.tags,
        inheritable_tags=self.inheritable_tags,
        metadata=self.metadata,
        inheritable_metadata=self.inheritable_metadata,
    )


def _listens(handlers: list[BaseCallbackHandler]) -> bool:
    return not all(handler.ignore_chain for handler in handlers)


class _UnheardChain(AsyncCallbackManagerForChainRun):
    def get_child(self, tag: str | None = None) -> AsyncCallbackManager:
        handlers, tags, metadata = self.inheritable_handlers, self.inheritable_tags, self.inheritable_metadata
        child = AsyncCallbackManager(
            handlers.copy(),
            handlers.copy(),
            self.run_id,
            tags=tags.copy(),
            inheritable_tags=tags.copy(),
            metadata=metadata.copy(),
            inheritable_metadata=metadata.copy(),
        )
        if tag is not None:
            child.add_tags([tag], inherit=False)
        return child

    async def on_chain_end(self, outputs: Any, **about: Any) -> None:
        if _listens(self.handlers):
            await super().on_chain_end(outputs, **about)
        else:
            # LangChain's own gives up a turn of the loop here too, so a busy graph can be cancelled.
            await asyncio.sleep(0)
