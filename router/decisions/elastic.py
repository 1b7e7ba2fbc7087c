"""The log on the default cluster, where replicas share it."""

import json
from collections.abc import Sequence
from contextlib import suppress

from cragway.knowledge.cluster import PAGE, Cluster, IndexExistsError, MissingIndexError
from cragway.knowledge.vectors import Json
from cragway.router.decisions.ledger import Cells, Column, Row, Selection
from cragway.router.decisions.record import FORMAT, Origin

# Writes must go through the alias. Were the index deleted, a write to its own name would make one
# with guessed mappings, in which the name of a knowledge base matches parts of other names.
ALIAS = f"cragway-decisions-v{FORMAT}"
MAPPINGS = {
    "dynamic": "false",
    "properties": {
        **{name: {"type": "keyword"} for name in ("id", "searched", "covered")},
        **{name: {"type": "boolean"} for name in ("gap", "labellable", "labelled")},
        "time": {"type": "double"},
        "reach": {"type": "integer"},
    },
}
_ONLY = {"gaps": "gap", "labelled": "labelled", "queue": "labellable"}
_NEWEST: list[Json] = [{"time": {"order": "desc"}}, {"id": {"order": "asc"}}]


class ElasticLedger:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def add(self, rows: Sequence[Row]) -> None:
        actions = [
            line
            for row in rows
            for line in ({"create": {"_id": row.id}}, vars(row) | {"reach": len(row.covered)})
        ]
        if 404 in (statuses := await self._bulk(actions)):
            with suppress(IndexExistsError):
                body = {"aliases": {ALIAS: {}}, "mappings": MAPPINGS}
                await self._cluster.call("PUT", f"{ALIAS}-000001", body=body)
            statuses = await self._bulk(actions)
        if refused := statuses - {201, 409}:  # A conflict is a row that an earlier try wrote.
            raise self._cluster.outage(f"refused decisions with {min(refused)}")

    async def label(self, id_: str, origin: Origin, remark: str) -> None:
        changes = {origin: remark, "labelled": True}
        changes |= {"labellable": False} if origin == "queue" else {}
        command = {"update": {"_id": id_, "retry_on_conflict": 3}}
        if refused := await self._bulk([command, {"doc": changes}]) - {200}:
            raise self._cluster.outage(f"refused a label with {min(refused)}")

    async def _bulk(self, lines: Sequence[Json]) -> set[int]:
        """The items' statuses. Unlike `Cluster.bulk`, it leaves refreshing to the rare reader."""
        body = "".join(json.dumps(line) + "\n" for line in lines)
        reply = await self._cluster.call("POST", ALIAS, "_bulk", body=body, require_alias="true")
        return {outcome["status"] for item in reply["items"] for outcome in item.values()}

    async def get(self, id_: str, columns: Sequence[Column]) -> Cells | None:
        with suppress(MissingIndexError):
            if found := (await self._cluster.get(ALIAS, [id_], ",".join(columns))).get(id_):
                return [found["_source"].get(column) for column in columns]
        return None

    async def select(self, selection: Selection, columns: Sequence[Column]) -> Sequence[Cells]:
        filters: list[Json] = [
            {"term": {"searched": {"value": selection.kb}}},
            {"range": {"time": {"gte": selection.since}}},
        ]
        if selection.only:
            filters.append({"term": {_ONLY[selection.only]: {"value": True}}})
        if selection.allowed is not None:
            within = {"terms": list(selection.allowed), "minimum_should_match_field": "reach"}
            filters.append({"terms_set": {"covered": within}})
        sort = _NEWEST[1:] if selection.only == "queue" else _NEWEST
        body = {
            "query": {"bool": {"filter": filters}},
            "sort": sort,
            "_source": {"includes": list(columns)},
        }
        rows: list[Cells] = []
        with suppress(MissingIndexError):
            await self._cluster.call("POST", ALIAS, "_refresh")
            while size := min(PAGE, selection.limit - len(rows)):
                [reply] = await self._cluster.search(ALIAS, body | {"size": size})
                hits = reply["hits"]["hits"]
                rows += [[hit["_source"].get(column) for column in columns] for hit in hits]
                if len(hits) < size:
                    break
                body["search_after"] = hits[-1]["sort"]
        return rows

    async def prune(self, before: float, keep: int) -> None:
        """The time of the oldest to keep is a percentile, so `keep` is met only roughly."""
        await self._cluster.call("POST", ALIAS, "_refresh")
        count = (await self._cluster.call("GET", ALIAS, "_count"))["count"]
        if count > keep:
            cut = {"field": "time", "percents": [100 * (1 - keep / count)], "keyed": False}
            [reply] = await self._cluster.search(
                ALIAS, {"size": 0, "aggs": {"cut": {"percentiles": cut}}}
            )
            before = max(before, reply["aggregations"]["cut"]["values"][0]["value"])
        body = {"query": {"range": {"time": {"lt": before}}}}
        await self._cluster.call("POST", ALIAS, "_delete_by_query", body=body, conflicts="proceed")
