"""From graded passages to numbered evidence, and to an answer made of its best strips."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cragway.crag.evaluator import Grade
from cragway.crag.refine import choose, recompose
from cragway.crag.stage import Finding, Stage
from cragway.router.contract import Evidence, Result

CITATION = re.compile(r"[\[【](\d{1,3}(?: ?[,，] ?\d{1,3})*)[\]】]")
MAX_PASSAGES = 3
# A strip's least share of the answer, and the width that one passage may take.
EVIDENCE_SHARE, EVIDENCE_ROOM = 0.02, 600
ANSWER_SHARE, ANSWER_ROOM = 0.15, 400


@dataclass(frozen=True)
class Support:
    evidence: list[Evidence]
    extract: str
    """The answer in the documents' own words."""


def support(stage: Stage, finding: Finding) -> Support:
    best = finding.grades[0]
    # A web result was graded by itself, and a link that also answers is given once, as the answer.
    chain = [
        link
        for link in finding.need.chain
        if best.passage.kb and (link.passage, link.link_strip) != (best.passage, best.answer_strip)
    ]
    chained = {link.passage for link in chain}
    others = [
        grade
        for grade in finding.grades[1:]
        if grade.passage not in chained
        and stage.verdict(grade) != "incorrect"
        # Where the web was asked to help, both sources stay.
        and (stage.verdict(grade) == finding.verdict or (grade.passage.kb and not best.passage.kb))
    ]
    evidence: list[Evidence] = []
    quotes = []
    for grade in (*chain, best, *others[: MAX_PASSAGES - 1]):
        passage, is_link = grade.passage, any(grade is link for link in chain)
        shares = grade.answer_shares
        kept = (
            {grade.link_strip}
            if is_link
            else choose(passage, shares, EVIDENCE_SHARE, EVIDENCE_ROOM)
        )
        text = recompose(passage, kept) if stage.policy_of(passage).refine else passage.text
        if any(text == given.text for given in evidence):
            continue
        evidence.append(
            _evidence(len(evidence) + 1, grade, text, grade.link if is_link else grade.confidence)
        )
        if is_link or grade is best:
            quoted = kept if is_link else choose(passage, shares, ANSWER_SHARE, ANSWER_ROOM) & kept
            quotes.append(_cited(recompose(passage, quoted), len(evidence)))
    return Support(evidence, " ".join(quotes))


def _evidence(n: int, grade: Grade, text: str, score: float) -> Evidence:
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
    """One line for each piece of evidence, for interfaces that show only text."""
    return "\n".join(
        f"[{item.n}] {item.title} ({item.url or item.document})"
        if item.title
        else f"[{item.n}] {item.document}"
        for item in result.evidence
    )
