"""The `kivgraph` runner: one graph of many repositories, from its daemon or a process."""

from __future__ import annotations

from atenea.providers.contract import Answer, Host, Provider, Question
from atenea.providers.kivgraph import queries
from atenea.providers.kivgraph.graph import Graph
from atenea.providers.kivgraph.indexing import Indexer

_OF_THE_REPOSITORY = {
    "code.context": queries.context,
    "code.impact": queries.code_impact,
    "symbol.consumers": queries.consumers,
    "symbol.definition": queries.definition,
    "symbol.dependencies": queries.dependencies,
    "symbol.get": queries.get,
    "symbol.impact": queries.symbol_impact,
    "symbol.implementations": queries.implementations,
    "symbol.intent_search": queries.intent_search,
    "symbol.overview": queries.overview,
    "symbol.references": queries.references,
    "symbol.search": queries.search,
    "symbol.source": queries.source,
}


def create(host: Host) -> Provider:
    return _Kivgraph(host)


class _Kivgraph:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._indexer = Indexer()

    async def answer(self, question: Question) -> Answer:
        graph = Graph(self._host, question)
        answer = graph.answer
        match question.implementation.capability:
            case "graph.status":
                answer.result = await queries.status(graph)
            case "graph.repositories":
                answer.result = await queries.repositories(graph)
            case "graph.ensure_fresh":
                answer.result, answer.indexed = await self._indexer.ensure_fresh(graph), True
            case "repository.index":
                answer.result, answer.indexed = await self._indexer.index(graph), True
            case capability:
                await self._indexer.require_usable(graph)
                answer.result = await _OF_THE_REPOSITORY[capability](graph)
        answer.tool_version = graph.far.version
        return answer
