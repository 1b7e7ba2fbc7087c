"""The peers in peers.py, on their own libraries. Each takes a question and gives the answer."""

from collections.abc import Callable
from typing import Any, TypedDict, cast

import harness  # noqa: F401  First, as it switches the libraries' telemetry off.
from haystack import Document, Pipeline, component
from haystack.components.builders import ChatPromptBuilder
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.routers import ConditionalRouter
from haystack.dataclasses import ChatMessage
from haystack.utils import Secret
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel, Field, SecretStr
from simulated import FROM_WEB, GENERATE, GRADE, NO_ANSWER, REWRITE, TRY

Find = Callable[[str], list[str]]
Answer = Callable[[str], str]

MODEL = "simulated"


class Relevance(BaseModel):
    """Whether a retrieved document is relevant."""

    binary_score: str = Field(description="'yes' or 'no'")


class State(TypedDict, total=False):
    question: str
    documents: list[str]
    needs_web: bool
    answer: str


def langgraph_crag(llm_url: str, retrieve: Find, web: Find, *, parallel: bool) -> Answer:
    """Grade each passage; on any "no", rewrite and search the web; then generate."""
    llm = ChatOpenAI(model=MODEL, base_url=llm_url, api_key=SecretStr("none"), temperature=0)
    grader = ChatPromptTemplate(
        [("system", GRADE), ("human", "Retrieved document:\n{document}\nQuestion: {question}")]
    ) | llm.with_structured_output(Relevance)
    rewriter = (
        ChatPromptTemplate(
            [("system", REWRITE), ("human", "The question is:\n{question}\nWrite a better one.")]
        )
        | llm
        | StrOutputParser()
    )
    writer = (
        ChatPromptTemplate(
            [("human", GENERATE + "\nQuestion: {question}\nContext: {context}\nAnswer:")]
        )
        | llm
        | StrOutputParser()
    )

    def find(state: State) -> State:
        return {"documents": retrieve(state["question"])}

    def grade(state: State) -> State:
        asked = [{"question": state["question"], "document": text} for text in state["documents"]]
        grades = (
            grader.batch(asked, {"max_concurrency": len(asked)})
            if parallel
            else [grader.invoke(each) for each in asked]
        )
        kept = [
            text
            for text, given in zip(state["documents"], grades, strict=True)
            if cast(Relevance, given).binary_score == "yes"
        ]
        return {"documents": kept, "needs_web": len(kept) < len(asked)}

    def rewrite(state: State) -> State:
        return {"question": rewriter.invoke({"question": state["question"]})}

    def search(state: State) -> State:
        return {"documents": [*state["documents"], *web(state["question"])]}

    def generate(state: State) -> State:
        context = "\n\n".join(state["documents"])
        return {"answer": writer.invoke({"question": state["question"], "context": context})}

    graph = StateGraph(State).add_sequence([find, grade]).add_sequence([rewrite, search, generate])
    graph.add_edge(START, "find").add_edge("generate", END)
    graph.add_conditional_edges("grade", lambda s: "rewrite" if s["needs_web"] else "generate")
    compiled = graph.compile()
    return lambda question: str(compiled.invoke({"question": question})["answer"])


@component
class Finder:
    def __init__(self, find: Find) -> None:
        self.find = find

    @component.output_types(documents=list[Document])
    def run(self, query: str) -> dict[str, list[Document]]:
        return {"documents": [Document(content=text) for text in self.find(query)]}


def haystack_fallback(llm_url: str, retrieve: Find, web: Find) -> Answer:
    """Generate from whole passages, and turn to the web if the reply is the marker."""
    pipeline = Pipeline()
    for name, find, instructions in (("kb", retrieve, TRY), ("web", web, FROM_WEB)):
        template = (
            instructions + "\nQuery: {{ query }}\nDocuments:\n"
            "{% for document in documents %}{{ document.content }}\n{% endfor %}"
        )
        builder = ChatPromptBuilder([ChatMessage.from_user(template)], required_variables="*")
        llm = OpenAIChatGenerator(Secret.from_token("none"), MODEL, api_base_url=llm_url)
        pipeline.add_component(name, Finder(find))
        pipeline.add_component(f"{name}_prompt", builder)
        pipeline.add_component(f"{name}_llm", llm)
        pipeline.connect(f"{name}.documents", f"{name}_prompt.documents")
        pipeline.connect(f"{name}_prompt.prompt", f"{name}_llm.messages")
    routes: list[Any] = [
        {
            "condition": f"{{{{ '{NO_ANSWER}' {test} replies[0].text }}}}",
            "output": f"{{{{ {output} }}}}",
            "output_name": name,
            "output_type": str,
        }
        for test, output, name in (
            ("in", "query", "unanswered"),
            ("not in", "replies[0].text", "answer"),
        )
    ]
    pipeline.add_component("router", ConditionalRouter(routes))
    pipeline.connect("kb_llm.replies", "router.replies")
    pipeline.connect("router.unanswered", "web.query")
    pipeline.connect("router.unanswered", "web_prompt.query")

    def answer(question: str) -> str:
        done = pipeline.run({name: {"query": question} for name in ("kb", "kb_prompt", "router")})
        if "web_llm" in done:
            return str(done["web_llm"]["replies"][0].text)
        return str(done["router"]["answer"])

    return answer
