"""What Cragway says in its own voice, in the language of the question."""

import re

from cragway.knowledge.text import is_chinese

_PHRASES = {
    "not_found": ("I couldn't find the answer in the documents.", "我没有在文档中找到答案。"),
    "unsure": ("I'm not sure this answers it: ", "我不确定以下内容能否回答这个问题："),
    "needs_llm": (
        "That needs a language model, and none is available. I can answer from the documents.",
        "这需要语言模型，但目前没有可用的模型。我可以根据文档回答问题。",
    ),
    "hello": ("Hello! Ask me about the documents.", "你好！欢迎就文档内容提问。"),
    "thanks": ("You're welcome.", "不客气。"),
    "bye": ("Goodbye.", "再见。"),
    "sources": ("Sources:", "来源："),
    "restart": ("That answer broke off. From the documents:", "上面的回答中断了。文档中的内容是："),
}
_SMALL_TALK = {
    "thanks": re.compile(r"\b(?:thanks?|thx|cheers)\b|谢|辛苦", re.IGNORECASE),
    "bye": re.compile(r"\b(?:bye|goodbye|see you|good night)\b|再见|拜拜|晚安", re.IGNORECASE),
    "hello": re.compile(
        r"\b(?:hi|hello|hey|hiya|morning|afternoon|evening)\b|[你您]好|[早晚]上好|[上中下]午好|早安|嗨|在吗",
        re.IGNORECASE,
    ),
}
# What makes a short message a request, though it holds a greeting.
_REQUEST = re.compile(
    r"\b(?:write|draft|translate|say|spell|tell|explain|define|give|means?)\b"
    r"|翻译|怎么说|什么意思|解释|[写讲编][一个首篇段封句]|(?:帮|给|替)我",
    re.IGNORECASE,
)
SMALL_TALK_CHARS = 30  # A longer message that opens with a greeting goes on to ask for something.


def say(phrase: str, question: str) -> str:
    return _PHRASES[phrase][is_chinese(question)]


def greeting(question: str) -> str | None:
    short = len(question) <= (SMALL_TALK_CHARS // 3 if is_chinese(question) else SMALL_TALK_CHARS)
    if not short or re.search(r"\d", question) or _REQUEST.search(question):
        return None
    kinds = (kind for kind, pattern in _SMALL_TALK.items() if pattern.search(question))
    return next((say(kind, question) for kind in kinds), None)
