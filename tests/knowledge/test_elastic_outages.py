"""Reading from a cluster that is down, or whose replies are incomplete."""

import pytest
from support.clusters import DOWN, EITHER_CLIENT, until
from support.shelves import Replica

from cragway.config.errors import (
    ConfigurationError,
    OutageError,
    UnknownKnowledgeBaseError,
)
from cragway.knowledge import catalogue


@EITHER_CLIENT
async def test_an_outage_touches_only_its_own_and_ends_without_a_restart(
    proxy, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalogue, "POLL_SECONDS", 0.05)
    async with Replica(tmp_path / "one") as before:
        await before.put("a", "Local.", kb="local")
    async with Replica(tmp_path / "one", **proxy.settings) as running:
        await running.put("a", "Remote.")
        proxy.meddle = lambda request: DOWN
        async with (
            Replica(tmp_path / "one", **proxy.settings) as restarted,
            Replica(tmp_path / "two", **proxy.settings) as fresh,
        ):
            for each in (running, restarted):
                assert await each.names() == ["kb", "local"]
                assert await each.texts(kb="local") == ["Local."]
            for attempt in (running.texts, restarted.texts, fresh.texts, fresh.names):
                with pytest.raises(OutageError, match="'default' answered 502"):
                    await attempt()
            with pytest.raises(OutageError):
                await restarted.put("a", "Never stored elsewhere.", kb="new")
            assert isinstance(restarted.stores.missing("perhaps"), OutageError)
            proxy.meddle = lambda request: None

            async def listed():
                return isinstance(fresh.stores.missing("perhaps"), UnknownKnowledgeBaseError)

            await until(listed)
            for each in (running, restarted, fresh):
                assert await each.texts() == ["Remote."]


@EITHER_CLIENT
async def test_an_incomplete_reply_is_an_outage(node, proxy):
    await node.put("a", "One.")
    rejected = {
        "error": {"type": "rejected_execution_exception", "reason": "SECRET"},
        "status": 429,
    }
    damage = [
        ("_msearch", lambda r: r["responses"].__setitem__(1, rejected)),
        ("_msearch", lambda r: r["responses"][0]["_shards"].update(total=2, failed=1)),
        ("_msearch", lambda r: r["responses"][0]["_shards"].update(total=2)),
        ("_msearch", lambda r: r["responses"][0].update(timed_out=True)),
        ("_msearch", lambda r: r.clear()),
        ("_mget", lambda r: r["docs"].__setitem__(0, rejected)),
    ]
    for endpoint, spoil in damage:

        def meddle(request, endpoint=endpoint, spoil=spoil):
            reply = proxy.forward(request)
            if endpoint in request.path:
                spoil(reply.body)
            return reply

        proxy.meddle = meddle
        with pytest.raises(OutageError) as raised:
            await node.search("one")
        assert "SECRET" not in str(raised.value)


async def test_a_closed_or_vanished_index_is_an_error(node, proxy, monkeypatch):
    monkeypatch.setattr(catalogue, "POLL_SECONDS", 3600)
    await node.put("a", "One.")
    await node.search("one")
    proxy.upstream.post("/cragway-kb-kb/_close").raise_for_status()
    with pytest.raises(OutageError, match="index_closed_exception"):
        await node.search("one")
    proxy.upstream.delete("/cragway-kb-kb").raise_for_status()
    with pytest.raises(ConfigurationError, match="has no index cragway-kb-kb"):
        await node.search("one")
