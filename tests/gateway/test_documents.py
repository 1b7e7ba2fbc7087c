import asyncio
import io

import docx
import httpx2
import pytest
from support import ANSWERABLE
from support.processes import serving

from cragway.config.source import FileSource
from cragway.gateway.keys import create_key
from cragway.knowledge import uploads
from cragway.router import Settings

LEAVE = {"title": "Leave", "text": "You can carry over up to nine days of leave."}


@pytest.fixture
def client(url):
    with httpx2.Client(base_url=f"{url}/v1", timeout=120) as opened:
        yield opened


def ask(client, kb="notes"):
    return client.post("/ask", json={"question": ANSWERABLE, "kb": kb}).json()


def test_a_document_is_added_replaced_and_deleted(client):
    path = "/kb/notes/documents/hr/休假%3F"
    assert client.put(path, json=LEAVE).json()["documents"] == {"hr/休假?": "added"}
    assert client.put(path, json=LEAVE).json()["documents"] == {"hr/休假?": "unchanged"}
    assert "nine days" in ask(client)["answer"]
    changed = LEAVE | {"id": "hr/休假?", "text": LEAVE["text"].replace("nine", "two")}
    batch = {"documents": [changed, {"id": "bikes", "text": "Bicycles go in the yard."}]}
    reply = client.post("/kb/notes/documents", json=batch)
    assert reply.json()["documents"] == {"hr/休假?": "updated", "bikes": "added"}
    assert "two days" in ask(client)["answer"]
    assert client.delete(path).status_code == 204
    assert ask(client)["considered"] == ["bikes"]
    again = client.delete(path)
    assert (again.status_code, again.json()["error"]["code"]) == (404, "unknown_document")


def test_a_file_is_read_by_its_ending(client):
    word, data = docx.Document(), io.BytesIO()
    word.add_paragraph(LEAVE["text"])
    word.save(data)
    assert client.put("/kb/notes/files/hr/Time-off.DOCX", content=data.getvalue()).is_success
    [evidence] = ask(client)["evidence"]
    assert (evidence["document"], evidence["title"]) == ("hr/Time-off.DOCX", "Time off")
    assert client.delete("/kb/notes/documents/hr/Time-off.DOCX").status_code == 204


def test_a_folders_document_is_not_changed_and_its_path_is_not_told(client):
    path = "/kb/handbook/documents/time-off.md"
    for reply in (client.put(path, json=LEAVE), client.delete(path)):
        assert (reply.status_code, reply.json()["error"]["code"]) == (409, "id_clash")
        assert "examples" not in reply.text


def test_bad_input_is_named_and_stores_nothing(client, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_PASSAGES", 2)
    one, good = "/kb/notes/documents/a", LEAVE | {"id": "a"}
    raw = {"headers": {"content-type": "application/json"}}
    for method, path, options, cause in [
        ("PUT", one, {"json": {"text": " "}}, "no text"),
        ("PUT", one, {"json": {"txt": "x"}}, "unknown key"),
        ("PUT", one, {"json": LEAVE | {"metadata": {"k": "x" * 16_000}}}, "the limit is 16,000"),
        ("PUT", one, {"json": {"text": "# A\nx\n# B\nx\n# C\nx"}}, "3 passages"),
        ("PUT", one, raw | {"content": rb'{"text": "\ud800"}'}, "text"),
        ("PUT", one, raw | {"content": rb'{"text": "x", "metadata": {"k": "\ud800"}}'}, "metadata"),
        ("PUT", "/kb/notes/documents/", {"json": LEAVE}, "id has 1 to"),
        ("PUT", "/kb/notes/documents/a%00", {"json": LEAVE}, "control characters"),
        ("PUT", "/kb/a b/documents/a", {"json": LEAVE}, "not a knowledge base name"),
        ("PUT", "/kb/notes/files/a.exe", {"content": b"x"}, "must end in"),
        ("PUT", "/kb/notes/files/a.pdf", {"content": b"x"}, "a.pdf"),
        ("PUT", "/kb/notes/files/a.txt", {"content": b"caf\xe9"}, "not UTF-8"),
        ("POST", "/kb/notes/documents", {"json": {"documents": [good, good]}}, "given twice"),
        ("POST", "/kb/notes/documents", {"json": {"documents": [good, {"id": "b"}]}}, "1.text"),
    ]:
        reply = client.request(method, path, **options)
        assert (reply.status_code, cause in reply.text) == (422, True), reply.text
    assert client.delete(one).json()["error"]["code"] == "unknown_knowledge_base"


def test_too_much_text_is_refused_before_the_rest_is_read(client, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_PASSAGES", 2)
    # Reading either to its end would find another fault.
    file = client.put("/kb/notes/files/a.md", content=b"Some words. " * 1000 + b"\xff")
    documents = [LEAVE | {"id": id_} for id_ in "abc"] + [{"id": "d", "text": " "}]
    for reply in (file, client.post("/kb/notes/documents", json={"documents": documents})):
        assert (reply.status_code, "passages; one request" in reply.text) == (422, True)
    picture = f"A plan. ![](data:image/png;base64,{'A' * 10_000})"
    assert client.put("/kb/notes/files/a.md", content=picture).status_code == 200


def test_a_key_needs_the_right_and_the_reach(client, home):
    def key(rights):
        token = asyncio.run(create_key(FileSource(home / "policies"), "k", ["notes"], rights, 100))
        return {"authorization": f"Bearer {token}"}

    asker, writer = key(["ask"]), key(["ingest"])
    for method, path, body in [
        ("PUT", "documents/a", LEAVE),
        ("PUT", "files/a.txt", LEAVE),
        ("POST", "documents", {"documents": [LEAVE | {"id": "b"}]}),
        ("DELETE", "documents/a", None),
    ]:
        notes, there, absent = (
            client.request(method, f"/kb/{kb}/{path}", json=body, headers=writer)
            for kb in ("notes", "handbook", "absent")
        )
        assert notes.is_success
        assert (there.status_code, there.text.replace("handbook", "absent")) == (404, absent.text)
        refused = client.request(method, f"/kb/notes/{path}", json=body, headers=asker)
        assert refused.status_code == 403


def test_a_dead_cluster_is_a_503_for_writes_to_it_alone(home, scripted):
    scripted.reply.status = 503
    with serving(Settings(home=home, elasticsearch={"url": scripted.url})) as url:
        assert (
            httpx2.put(f"{url}/v1/kb/notes/documents/a", json=LEAVE, timeout=60).status_code == 503
        )
        assert httpx2.put(f"{url}/v1/kb/shouce/documents/a", json=LEAVE, timeout=60).is_success
