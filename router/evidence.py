"""From graded passages to numbered evidence, and to an answer made of its best strips."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cragway.crag.evaluator import Grade
from cragway.crag.judge import shown_strips
from cragway.crag.refine import EVIDENCE_ROOM, choose, compares, recompose
from cragway.crag.stage import Finding, Stage
from cragway.knowledge.text import ALIKE, likeness, terms
from cragway.router.contract import Evidence, Result, Strip

CITATION = re.compile(r"[\[【](\d{1,3}(?: ?[,，] ?\d{1,3})*)[\]】]")
MAX_PASSAGES = 3
STRONG_LINK = 0.5
EVIDENCE_SHARE, ANSWER_SHARE = 0.005, 0.15  # A strip's least share of the answer.
ANSWER_ROOM = 400


@dataclass(frozen=True)
class Support:
    evidence: list[Evidence]
    extract: str
    """The answer in the documents' own words."""


def support(stage: Stage, finding: Finding) -> Support:
    best, question = finding.grades[0], finding.need.question
    evidence: list[Evidence] = []
    quotes = []

    def give(grade: Grade, score: float, kept: set[int], quoted: set[int]) -> None:
        passage = grade.passage
        refined = stage.policy_of(passage).refine
        text = recompose(passage, kept) if refined else passage.text
        strips = tuple(Strip(s, i in kept or not refined) for i, s in enumerate(passage.strips))
        if all(text != given.text for given in evidence):
            evidence.append(_evidence(len(evidence) + 1, grade, text, score, strips))
            quotes.extend([_cited(recompose(passage, quoted), len(evidence))] if quoted else [])

    chain = _chain(finding)
    for link in chain:
        give(link, link.link, {link.link_strip}, {link.link_strip})
    others = [
        grade
        for grade in finding.grades[1:]
        if stage.verdict(grade) != "incorrect"
        and all(grade.passage != link.passage for link in chain)
    ]
    for grade in (best, *others[: MAX_PASSAGES - 1]):
        passage, shares = grade.passage, grade.answer_shares
        quoted = choose(
            passage, shares, ANSWER_SHARE, ANSWER_ROOM, question if compares(question) else ""
        )
        kept = choose(passage, shares, EVIDENCE_SHARE, EVIDENCE_ROOM, question) | quoted
        kept |= shown_strips(grade) if finding.judged else set()  # What the ruling rests on.
        give(grade, grade.confidence, kept, quoted if grade is best else set())
    return Support(evidence, " ".join(quotes))


def _chain(finding: Finding) -> list[Grade]:
    """The links that the answer rests on. A hop also follows weak ones, on the chance."""
    best, need = finding.grades[0], finding.need
    if not best.passage.kb:  # A web result was graded by itself.
        return []
    beside = [
        k for k in need.chain if k.passage == best.passage and k.link_strip != best.answer_strip
    ]
    links = [*need.links_to(best.passage), *beside]
    links = links if compares(need.question) else [k for k in links if not _rivals(k, best)]
    needed = min(STRONG_LINK, max((link.link for link in links), default=0))
    return [k for k in links if k.link >= needed or k.passage.strips_naming(best.passage)]


def _rivals(link: Grade, best: Grade) -> bool:
    """The like fact from a sibling section that nobody asked about. It reads as a second answer."""
    ours, theirs = link.passage, best.passage
    if ours.document != theirs.document or ours.strips_naming(theirs):
        return False
    own = set(terms(ours.title)) - set(terms(theirs.title))
    alike = likeness(ours.strips[link.link_strip], theirs.strips[best.answer_strip]) >= ALIKE
    return alike and bool(own) and own.isdisjoint(terms(link.pair.question))


def _evidence(n: int, grade: Grade, text: str, score: float, strips: tuple[Strip, ...]) -> Evidence:
    passage = grade.passage
    url = passage.metadata.get("url") if passage.kb else passage.document
    address = url if isinstance(url, str) and url.startswith(("http://", "https://")) else None
    return Evidence(
        n,
        "kb" if passage.kb else "web",
        passage.kb,
        passage.document,
        passage.title,
        text,
        address,
        score,
        strips,
    )


def _cited(text: str, n: int) -> str:
    """A document's own footnote marks would read as citations, so they get round brackets."""
    text = re.sub(rf"(?<![A-Za-z_]){CITATION.pattern}", r"(\1)", text)  # But not argv[1].
    body = text.rstrip(".。")
    return f"{body} [{n}]{text[len(body) :]}"


def considered(findings: Sequence[Finding], final: Finding) -> list[str]:
    """The chain and the answer first, then the rest by relevance."""
    grades = [grade for finding in (*findings, final) for grade in finding.grades]
    leading = [*final.need.chain, *final.grades[:1]] if final.verdict != "incorrect" else []
    ranked = [*leading, *sorted(grades, key=lambda grade: -grade.relevance)]
    return list(dict.fromkeys(grade.passage.document for grade in ranked))


def sources(result: Result) -> str:
    """One line for each piece of evidence that the answer, if any, cites."""
    return "\n".join(
        f"[{item.n}] {item.title} ({item.url or item.document})"
        if item.title
        else f"[{item.n}] {item.document}"
        for item in result.evidence
        if not result.answer or f"[{item.n}]" in result.answer
    )
