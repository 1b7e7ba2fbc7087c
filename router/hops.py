"""Multi-hop without an LLM: follow the links that the evaluator finds."""

from dataclasses import replace

from cragway.crag import rows
from cragway.crag.evaluator import Grade
from cragway.crag.stage import BEYOND_DOUBT, Finding, Lookup, Need, Stage
from cragway.knowledge.text import gist, keywords, terms, width

LINKS_PER_HOP = 2  # Both sides of a comparison.
# Candidates from each link: for its bridge, among those that it names, and for its own subject.
BRIDGED, MENTIONED, RELATED = 3, 3, 1
BRIDGE_WIDTH = 60  # Anything longer is a fact to compare, not a name to search for.
CARRIED = 2
FOLLOW = 0.15  # The least link probability worth a hop, on the multi route.
ESCALATE = 0.5  # And on the single route, where most questions have no chain at all.


def links(stage: Stage, finding: Finding) -> list[Grade]:
    """What the next hop would follow. Empty if there is to be none."""
    multi = stage.policy.routes.multi
    if not multi.enabled or finding.need.hop >= multi.max_hops or stage.budget.seconds <= 0:
        return []
    first = finding.need.hop == 1 and "multi" in stage.routes
    # On the multi route, one passage is seldom the whole story unless that is beyond doubt.
    if finding.verdict == "correct" and (not first or finding.confidence >= BEYOND_DOUBT):
        return []
    used = {link.passage for link in finding.need.chain}
    asked = " ".join([finding.need.question, *(link.bridge for link in finding.need.chain)])
    options = (_links_in(grade, asked) for grade in finding.grades if grade.passage not in used)
    fresh = sorted(
        (link for each in options for link in each),
        key=lambda grade: (-grade.link, -grade.relevance),
    )
    if not fresh or fresh[0].link < (FOLLOW if first else ESCALATE):
        return []
    return [grade for grade in fresh[:LINKS_PER_HOP] if grade.link >= fresh[0].link / 2]


def _links_in(grade: Grade, asked: str) -> list[Grade]:
    """A row that the question names is worth a hop, whatever the evaluator makes of it."""
    return [
        replace(grade, link=max(grade.link, ESCALATE), link_strip=row, bridge=bridge)
        for row, bridge in rows.named(grade.passage, asked)
    ] or [grade]


def next_need(finding: Finding, found: list[Grade]) -> Need:
    """Search for each bridge, with the words of the question that its link has not used up."""
    need = finding.need
    lookups, asked = [], keywords(gist(need.question))
    for link in found:
        covered = set(terms(link.fact))
        rest = [word for word in asked if not covered.issuperset(terms(word))]
        if width(link.bridge) <= BRIDGE_WIDTH:
            lookups.append(Lookup(" ".join([link.bridge, *rest]), BRIDGED, link.bridge))
        lookups.append(Lookup(" ".join([*link.passage.headings[-1:], *rest]), RELATED))
        lookups.append(
            Lookup(f"{link.bridge} {need.question}", MENTIONED, mentioned_in=link.passage)
        )
    chain = (*need.chain, *found)
    taken = {link.passage for link in (*need.chain, found[0])}
    others = sorted(
        (g for g in finding.grades if g.passage not in taken), key=lambda g: -g.relevance
    )
    carried = dict.fromkeys(grade.passage for grade in (*found[1:], *others[:CARRIED]))
    return Need(need.question, lookups, need.hop + 1, chain, tuple(carried))


async def follow(stage: Stage, question: str, first: Finding | None = None) -> list[Finding]:
    """The first hop, and as many more as links call for. A single step that finds one escalates."""

    def leads_on(finding: Finding) -> bool:
        return bool(links(stage, finding))

    findings = [await stage.seek(Need(question, [Lookup(question)]), leads_on, first)]
    while found := links(stage, findings[-1]):
        stage.record(findings[-1], "hop", found[0])
        if "multi" not in stage.routes:
            stage.routes += ("multi",)
        findings.append(await stage.seek(next_need(findings[-1], found), leads_on))
    return findings
