import json

import httpx2
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import ValidationError
from support import ANSWERABLE, UNANSWERABLE, write_policy
from support.clients import new_key
from support.processes import serving
from support.scripted import HANG, Reply

from cragway.config.errors import (
    ConfigurationError,
    InvalidInputError,
    OutageError,
    UnknownKnowledgeBaseError,
)
from cragway.router import Cragway, Settings
from cragway.router.langchain import CragwayRetriever, CragwayTool


@pytest.fixture(scope="module", params=["in process", "by url"])
def place(request, module_home):
    settings = Settings(home=module_home)
    if request.param == "by url":
        with serving(settings) as url:
            yield {"url": f"{url}/"}
    else:
        with Cragway(settings) as gateway:
            yield {"gateway": gateway}


def call(question):
    return {"type": "tool_call", "id": "1", "name": "search", "args": {"question": question}}


async def test_the_retriever_blocking_and_async(place):
    retriever = CragwayRetriever(**place, kb="handbook")
    for best, *_ in (retriever.invoke(ANSWERABLE), await retriever.ainvoke(ANSWERABLE)):
        assert "four days" in best.page_content
        assert (best.metadata["source"], best.metadata["kb"]) == ("time-off.md", "handbook")
        assert "strips" not in best.metadata
    assert retriever.invoke(UNANSWERABLE) == []


@pytest.mark.parametrize(
    "wanted", [{"site": "moon"}, {"conditions": [{"key": "site", "operator": "exists"}]}]
)
def test_a_filter_is_passed_on(place, wanted):
    assert CragwayRetriever(**place, kb="handbook", filter=wanted).invoke(ANSWERABLE) == []


def test_errors_are_the_same_in_both_places(place):
    with pytest.raises(UnknownKnowledgeBaseError, match="legal"):
        CragwayRetriever(**place, kb="legal").invoke(ANSWERABLE)
    with pytest.raises(InvalidInputError, match="empty"):
        CragwayRetriever(**place).invoke(" ")


async def test_the_tool_tells_the_model_what_it_found(place):
    tool = CragwayTool(**place, kb="handbook")
    found = await tool.ainvoke(call(ANSWERABLE))
    assert "four days" in found.content
    assert "(time-off.md)" in found.content
    assert found.artifact[0].metadata["document"] == "time-off.md"
    assert tool.invoke(UNANSWERABLE).startswith("No answer was found")
    refused = tool.invoke(call(" "))
    assert (refused.status, refused.content) == ("error", "question: it is empty")


async def test_an_async_gateway_and_unsure_evidence(gateway, home):
    write_policy(home, "handbook", "thresholds: {correct: 1, incorrect: 0}")
    tool = CragwayTool(gateway=gateway, kb="handbook")
    assert (await tool.ainvoke(UNANSWERABLE)).startswith("This evidence may not answer")
    with pytest.raises(InvalidInputError, match="only `ainvoke`"):
        tool.invoke(ANSWERABLE)


@pytest.mark.parametrize("kind", [CragwayRetriever, CragwayTool])
def test_a_mistaken_argument_is_refused(kind, scripted):
    with pytest.raises(ValidationError, match="give either"):
        kind()
    with pytest.raises(ValidationError, match="knowledge_base"):
        kind(url=scripted.url, knowledge_base="handbook")
    assert "secret" not in repr(kind(url=scripted.url, api_key="secret"))


FULL = Reply({"error": {"code": "overloaded", "message": "try again shortly"}}, 503)


@pytest.mark.parametrize("reply", [Reply(b"<html>", 502), Reply({"evidence": []}), FULL, HANG])
async def test_an_outage_is_not_an_empty_result(scripted, reply):
    scripted.reply = reply
    retriever = CragwayRetriever(url=scripted.url, timeout=0.2)
    with pytest.raises(OutageError):
        retriever.invoke(ANSWERABLE)
    with pytest.raises(OutageError):
        await retriever.ainvoke(ANSWERABLE)


def test_a_key_is_sent_and_keeps_its_reach(home, url):
    key = new_key(home, ["shouce"])
    with pytest.raises(ConfigurationError, match="send an API key"):
        CragwayRetriever(url=url).invoke(ANSWERABLE)
    with pytest.raises(UnknownKnowledgeBaseError):
        CragwayRetriever(url=url, api_key=key, kb="handbook").invoke(ANSWERABLE)


def tool_calling_model(request):
    """It searches for what the user asked, then repeats what the tool said."""
    body = request.json
    last, message, finish = body["messages"][-1], {"role": "assistant"}, "stop"
    if last["role"] == "tool":
        message["content"] = f"I read: {last['content']}"
    else:
        name = body["tools"][0]["function"]["name"]
        function = {"name": name, "arguments": json.dumps({"question": last["content"]})}
        message["tool_calls"] = [{"index": 0, "id": "1", "type": "function", "function": function}]
        finish = "tool_calls"
    choice = {"index": 0, "delta" if body.get("stream") else "message": message}
    reply = {"id": str(len(body["messages"])), "choices": [choice | {"finish_reason": finish}]}
    if not body.get("stream"):
        return Reply(reply)
    stream = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n".encode()
    return Reply(stream, headers=(("Content-Type", "text/event-stream"),))


async def test_an_agent_uses_a_running_server_streamed_and_not(home, url, scripted):
    scripted.reply = tool_calling_model
    tool = CragwayTool(url=url, api_key=new_key(home, ["handbook"]))
    asked = {"messages": [{"role": "user", "content": ANSWERABLE}]}
    with httpx2.Client() as blocking:
        async with httpx2.AsyncClient() as waiting:
            clients = {"http_client": blocking, "http_async_client": waiting}
            model = ChatOpenAI(model="agent", base_url=scripted.url, api_key="none", **clients)
            agent = create_agent(model, [tool])
            answer = agent.invoke(asked)["messages"][-1].text
            pieces = [
                message.text
                async for message, about in agent.astream(asked, stream_mode="messages")
                if about["langgraph_node"] == "model"
            ]
    assert "four days" in answer
    assert "".join(pieces) == answer
    assert [bool(request.json.get("stream")) for request in scripted.requests] == [0, 0, 1, 1]
    offered = scripted.requests[0].json["tools"][0]["function"]
    assert offered["parameters"]["properties"].keys() == {"question"}
