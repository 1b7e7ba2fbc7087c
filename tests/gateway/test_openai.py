import json
import re
from contextlib import contextmanager

import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_openai import ChatOpenAI
from markdown_it import MarkdownIt
from support import ANSWERABLE, UNANSWERABLE, write_policy
from support.clients import CHINESE, new_key
from support.processes import serving
from support.scripted import CutOff, Reply

from cragway.config.errors import InvalidInputError
from cragway.config.names import check_name
from cragway.gateway.http.chores import MAX_PROMPT_CHARS, find_chore
from cragway.gateway.http.markup import inert
from cragway.gateway.http.openai import AUTO, ChatRequest, Chunks, Completion
from cragway.router import Draft, Settings

TRUSTING = "thresholds: {correct: 0, incorrect: 0}"
CHAT = f"<chat_history>\nUSER: {ANSWERABLE}\nASSISTANT: Four days [1].\n</chat_history>"


def user(content):
    return {"role": "user", "content": content}


def chore(key):
    """In the form of Open WebUI's prompts."""
    return f'### Task:\nSum it up.\n### Output:\nJSON: {{ "{key}": 1 }}\n### Chat History:\n{CHAT}'


@contextmanager
def connected(home, key="none", **settings):
    with (
        serving(Settings(home=home, **settings)) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client(module_home):
    with connected(module_home) as opened:
        yield opened


def said(client, *messages, model="handbook", **options):
    reply = client.chat.completions.create(model=model, messages=messages, **options)
    if options.get("stream"):
        return "".join(choice.delta.content or "" for chunk in reply for choice in chunk.choices)
    return reply.choices[0].message.content


def test_models_are_the_knowledge_bases_and_one_that_chooses(client):
    assert [model.id for model in client.models.list()] == [AUTO, "handbook", "shouce"]
    assert client.models.retrieve(AUTO).id == AUTO
    assert "four days" in said(client, user(ANSWERABLE), model=AUTO)
    with pytest.raises(InvalidInputError):
        check_name(AUTO)


@pytest.mark.parametrize(
    ("model", "question", "heading", "document"),
    [("handbook", ANSWERABLE, "Sources:", "time-off.md"), ("shouce", CHINESE, "来源：", "假期.md")],
)
def test_sources_are_in_the_text_streamed_or_not(client, model, question, heading, document):
    text = said(client, user(question), model=model)
    answer, _, sources = text.partition(f"\n\n{heading}\n")
    assert "[1]" in answer
    assert sources.startswith("[1] ")
    assert document in sources.split("\n")[0]
    assert said(client, user(question), model=model, stream=True) == text


@pytest.mark.parametrize("stream", [False, True])
def test_a_document_cannot_put_an_image_or_a_tag_into_the_chat(home, stream):
    text = "The badge printer's queue is <floor>-badges, see ![map](http://127.0.0.1/x)."
    write_policy(home, "it", TRUSTING)
    with connected(home) as client:
        document = {"title": "<img src=x>", "text": text}
        address = f"{client.base_url}kb/it/documents/printer"
        httpx2.put(address, json=document, timeout=60).raise_for_status()
        reply = said(client, user("What is the badge printer's queue?"), model="it", stream=stream)
    page = MarkdownIt().render(reply)
    assert "&lt;floor&gt;-badges" in page
    assert "&lt;img src=x&gt;" in page
    assert "<img" not in page
    assert "broke off" not in page


PIECES = ["![a](b)", "![a]", "[a]: b", "<i>", "<", "!", "[", "\\", "`", "```", "\n", "> ", "a", " "]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_renders_as_an_image_or_a_tag(text):
    assert not re.search("<img|<i>", MarkdownIt().render(inert(text)))


@pytest.mark.parametrize("text", ["Run `cp <file>` [1].", "```\nvec![1]\n```", "If 1 < 2 [1]!"])
def test_code_and_plain_text_get_no_backslash(text):
    assert inert(text) == text


def test_an_abstention_is_a_normal_reply_without_sources(client):
    reply = client.chat.completions.create(model="handbook", messages=[user(UNANSWERABLE)])
    assert reply.choices[0].message.content == "I couldn't find the answer in the documents."
    assert (reply.cragway["outcome"], reply.usage.total_tokens) == ("abstained", 0)


def test_replies_have_the_shapes_that_the_sdk_declares(client):
    asked = {"model": "handbook", "messages": [user(ANSWERABLE)]}
    address = f"{client.base_url}chat/completions"
    openai.types.chat.ChatCompletion.model_validate(
        httpx2.post(address, json=asked, timeout=60).json()
    )
    stream = httpx2.post(address, json=asked | {"stream": True}, timeout=60)
    *events, done = [block.removeprefix("data: ") for block in stream.text.strip().split("\n\n")]
    chunks = [openai.types.chat.ChatCompletionChunk.model_validate_json(e) for e in events]
    assert done == "[DONE]"
    assert len({chunk.id for chunk in chunks}) == 1
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks][-2:] == [None, "stop"]
    assert not any(chunk.usage for chunk in chunks)


async def test_chat_openai(client):
    with httpx2.Client() as blocking:
        async with httpx2.AsyncClient() as waiting:
            model = ChatOpenAI(
                model="handbook",
                base_url=str(client.base_url),
                api_key="none",
                http_client=blocking,
                http_async_client=waiting,
            )
            text = model.invoke(ANSWERABLE).text
            assert "four days" in text
            assert "".join(chunk.text for chunk in model.stream(ANSWERABLE)) == text
            assert "".join([chunk.text async for chunk in model.astream(ANSWERABLE)]) == text


def test_what_real_clients_add_is_tolerated(client):
    call = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    text = said(
        client,
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [{"type": "text", "text": "Be kind."}]},
        *[user("Tell me a story."), {"role": "assistant", "content": "Once."}] * 150,
        {"role": "assistant", "content": "x " * 40_000},
        user([picture, {"type": "text", "text": ANSWERABLE}]) | {"name": "anna"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "noon"},
        temperature=0.7,
        max_tokens=5,
        tools=[{"type": "function", "function": {"name": "clock"}}],
        extra_body={"chat_id": "7", "stream_options": None},
    )
    assert "four days" in text


def test_half_an_emoji_in_the_history_is_tolerated(client):
    body = json.dumps({"model": "handbook", "messages": [user("Hi \ud83d"), user(ANSWERABLE)]})
    headers = {"content-type": "application/json"}
    address = f"{client.base_url}chat/completions"
    assert "four days" in httpx2.post(address, content=body, headers=headers, timeout=60).text


def test_a_follow_up_is_read_with_the_turns_before_it(client):
    messages = [user(ANSWERABLE), {"role": "assistant", "content": "4"}, user("Do they expire?")]
    reply = client.chat.completions.create(model="handbook", messages=messages)
    assert "carry over" in reply.cragway["steps"][0]["query"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "messages", "status", "message"),
    [
        ("gpt-4o", [user("Why?")], 404, "no knowledge base 'gpt-4o'"),
        ("gpt-4o", [user(chore("title"))], 404, "no knowledge base 'gpt-4o'"),
        ("handbook", [], 422, "must hold text"),
        ("handbook", [user([{"type": "image_url"}])], 422, "must hold text"),
        ("handbook", [user("x" * 4001)], 422, "the limit is 4,000"),
        ("handbook", [user(7)], 422, "messages.0.content"),
    ],
)
def test_errors_reach_the_sdk(client, model, messages, status, message, stream):
    with pytest.raises(openai.APIStatusError) as refused:
        said(client, *messages, model=model, stream=stream)
    assert refused.value.status_code == status
    assert message in refused.value.body["message"]


def test_a_key_has_only_its_own_models(home):
    with connected(home, new_key(home, ["shouce"])) as client:
        assert [model.id for model in client.models.list()] == [AUTO, "shouce"]
        for stream in (False, True):
            assert "time-off.md" not in said(client, user(ANSWERABLE), model=AUTO, stream=stream)
            with pytest.raises(openai.NotFoundError):
                said(client, user(ANSWERABLE), stream=stream)
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("handbook")
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()


def test_an_llm_answer_and_its_usage_streamed_or_not(home, llm):
    write_policy(home, "handbook", f"{TRUSTING}\njudge: {{mode: never}}")
    llm.script = {"ANSWER": "Four days 【1】. They expire in June [1]."}
    asked = {"model": "handbook", "messages": [user(ANSWERABLE)]}
    with connected(home, llm=llm.settings) as client:
        whole = client.chat.completions.create(**asked)
        options = {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, last = client.chat.completions.create(**asked, **options)
    deltas = [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert deltas[1] == "Four days [1]"
    assert "".join(deltas) == whole.choices[0].message.content
    assert llm.calls == ["ANSWER"] * 2
    assert (whole.usage.prompt_tokens, whole.usage.total_tokens) == (100, 110)
    assert (last.choices, last.usage) == ([], whole.usage)


def test_a_stream_that_breaks_off_says_so_and_starts_again(home, llm):
    llm.script = {"ANSWER": CutOff("Four days [1]. They exp")}
    with connected(home, llm=llm.settings) as client:
        streamed = said(client, user(ANSWERABLE), stream=True)
        whole = said(client, user(ANSWERABLE))
    assert streamed.endswith(f"days [1]\n\nThat answer broke off. From the documents:\n\n{whole}")


@given(st.lists(st.text("ab\n", min_size=1, max_size=4), min_size=1, max_size=6))
def test_whatever_the_drafts_the_stream_ends_with_the_last(drafts):
    encode = Chunks(Completion(ChatRequest(model=AUTO, messages=[])), "Why?")
    events = b"".join(encode(Draft(draft)) for draft in drafts).strip().split(b"\n\n")
    text = "".join(json.loads(event[6:])["choices"][0]["delta"]["content"] for event in events)
    assert text.rpartition("From the documents:\n\n")[2] == drafts[-1]


def test_open_webui_chores_reach_neither_the_stores_nor_the_web(home, scripted):
    write_policy(
        home, "handbook", "thresholds: {correct: 1, incorrect: 1}\nweb: {mode: when_unsure}"
    )
    scripted.reply = Reply({"results": []})
    tools = {"role": "system", "content": 'Available Tools: []\nReturn {"tool_calls": []}'}
    with connected(home, web={"provider": "searxng", "url": scripted.url}) as client:
        for messages, expected in [
            ([user(chore("title"))], {"title": ANSWERABLE}),
            ([user(chore("tags"))], {"tags": []}),
            ([user(chore("follow_ups"))], {"follow_ups": []}),
            ([tools, user(f"History:\nASSISTANT: 4\nQuery: {ANSWERABLE}")], {"tool_calls": []}),
        ]:
            reply = client.chat.completions.create(model="handbook", messages=messages)
            assert json.loads(reply.choices[0].message.content) == expected
            assert reply.cragway is None
        assert "needs a language model" in said(client, user(f"Name this:\n{CHAT}" + "x" * 9000))
        assert said(client, user(chore("tags")), stream=True) == '{"tags": []}'
        said(client, user(f"### Task:\nUse <context>Our scheme is new.</context> {UNANSWERABLE}"))
        assert scripted.requests == []
        said(client, user(UNANSWERABLE))
    assert len(scripted.requests) == 1


def test_the_cheap_llm_does_the_chores(home, scripted):
    message = {"role": "assistant", "content": '<think>Hm.</think>{"title": "Leave"}'}
    usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    scripted.reply = Reply({"id": "1", "choices": [choice], "usage": usage})
    settings = {"base_url": scripted.url, "model": "large", "judge_model": "small"}
    with connected(home, llm=settings) as client:
        long = [user(chore("title") + "x" * 50_000)]
        reply = client.chat.completions.create(model="handbook", messages=long)
        [request] = scripted.requests
        scripted.reply = Reply(status=500)
        assert said(client, user(chore("tags"))) == '{"tags": []}'
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == ('{"title": "Leave"}', 9)
    assert request.json["model"] == "small"
    assert len(request.json["messages"][0]["content"]) < MAX_PROMPT_CHARS + 10


@pytest.mark.parametrize(
    "question",
    ["### Task:\nHow do I book leave?", "What is the <chat_history> tag for?", "Query: leave"],
)
def test_a_question_that_resembles_a_chore_is_a_question(question):
    assert find_chore("Be brief.", question) is None
