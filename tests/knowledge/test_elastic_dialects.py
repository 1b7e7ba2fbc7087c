"""Connecting to each vendor's server, and the bodies that are sent to it."""

import asyncio
import json
import os
import ssl
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft7Validator
from support.opensearch import Proxy, lines
from support.processes import program
from support.scripted import HANG, Reply
from support.shelves import Replica

from cragway.config.errors import (
    ConfigurationError,
    OutageError,
)
from cragway.knowledge.filters import tag
from cragway.knowledge.tag_queries import numbers


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (Reply({}, 401), ConfigurationError, "check its credentials"),
        (Reply({"version": {"number": "7.17.0"}}), ConfigurationError, "needs Elasticsearch 8"),
        (Reply(b"<html>"), OutageError, "neither Elasticsearch nor OpenSearch"),
        (HANG, OutageError, "did not answer"),
    ],
)
async def test_a_server_that_will_not_do_is_named_with_the_cause(
    scripted, tmp_path, reply, error, message
):
    scripted.reply = reply
    connection = {"url": scripted.url, "timeout": 0.1 if reply is HANG else 60}
    async with Replica(tmp_path, elasticsearch=connection) as node:
        with pytest.raises(error, match=message):
            await node.names()


@pytest.mark.parametrize(
    ("pose", "credentials", "header"),
    [
        (None, {"username": "u", "password": "p"}, "Basic dTpw"),
        ("elasticsearch", {"api_key": "k"}, "ApiKey k"),
    ],
)
async def test_tls_credentials_and_a_path_prefix(request, tmp_path, pose, credentials, header):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    proxy, paths = Proxy(request.getfixturevalue("opensearch"), pose, tls), []

    def strip_prefix(request):
        paths.append(request.path)
        request.path = request.path.removeprefix("/search") or "/"

    proxy.meddle = strip_prefix
    connection = {"url": f"{proxy.url}/search", "timeout": 60, **credentials}
    with proxy:
        async with Replica(tmp_path, elasticsearch=connection) as wary:
            with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
                await wary.names()
        async with Replica(tmp_path, elasticsearch=connection | {"ca_certs": certificate}) as node:
            await node.put("a", "One.")
            assert await node.texts() == ["One."]
    assert {sent.headers["authorization"] for sent in proxy.requests} == {header}
    assert all(path.startswith("/search") for path in paths)
    assert proxy.requests[-1].headers["user-agent"].startswith(f"{pose or 'opensearch'}-py")


def strict(schema):
    """As published, `oneOf` refuses valid bodies whose branches overlap."""
    if isinstance(schema, list):
        return [strict(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {"anyOf" if key == "oneOf" else key: strict(value) for key, value in schema.items()}


@pytest.mark.parametrize("proxy", ["elasticsearch"], indirect=True)
async def test_bodies_for_elasticsearch_meet_its_specification(node, proxy):
    path = os.environ.get("ELASTICSEARCH_OPENAPI") or pytest.skip("ELASTICSEARCH_OPENAPI is unset")
    spec = strict(json.loads(await asyncio.to_thread(Path(path).read_bytes)))

    def validator(body):
        schema = body["content"]["application/json"]["schema"]
        known = {"propertyNames": {"enum": [*schema["properties"]]}}
        return Draft7Validator(schema | known | {"components": spec["components"]})

    searches = validator(spec["components"]["requestBodies"]["search"])
    creations = validator(spec["paths"]["/{index}"]["put"]["requestBody"])
    await node.put("a", "One.", year=2024, effective="2024-01-01")
    conditions = [{"key": "year", "operator": o, "value": 2024} for o in ("is", "contains", ">=")]
    await node.search("one", name="a", where={"conditions": conditions}, without=["b"])
    await (await node.open()).editions()
    await node.summary()

    [creation] = [sent.json for sent in proxy.requests if sent.headers["x-method"] == "PUT"]
    creations.validate(creation)
    assert creation["mappings"]["properties"]["vector"]["type"] == "dense_vector"
    bodies = [
        b for sent in proxy.requests if "_msearch" in sent.path for b in lines(sent.body)[1::2]
    ]
    for body in bodies:
        searches.validate(body)
    [knn] = [body["knn"] for body in bodies if "knn" in body]
    assert knn["k"] <= knn["num_candidates"] <= 10_000
    assert {*knn} <= {*spec["components"]["schemas"]["_types.KnnSearch"]["properties"]}
    assert not searches.is_valid({"knn": knn | {"k": "ten"}})


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_numbers_sort_as_text_as_they_do_by_value(a, b):
    first, second = numbers([tag("key", a), tag("key", b)])
    assert (first < second, first == second) == (a < b, a == b)
