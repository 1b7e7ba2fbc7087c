"""Training examples for multi-hop questions: each step of the chain, given the steps before it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from random import Random

from cragway.crag.evaluator import Pair, fact
from cragway.knowledge.documents import Passage
from cragway.knowledge.formats.tables import cells
from cragway.knowledge.text import HAN, terms, width
from cragway.training.examples import Example, hole, pick, stray_facts
from cragway.training.suites import Place, Question, Suite, strip_place

_WORD = re.compile(rf"[{HAN}]|[^\W{HAN}]+")
SHORTEST_BRIDGE = 4
STRAY_LINK = 0.25  # Share of chains given a useless fact too, as hops follow links on the chance.


@dataclass
class Step:
    place: Place
    """The sentence that matters, as far as the labels say."""
    quoted: bool
    bridge: Place | None = None
    leads_to: "Step | None" = None


def chain_of(suite: Suite, question: Question) -> list[Step]:
    """One step for each gold passage, with the words by which it leads to another."""
    quoted = (suite.find(s.id, s.text, question) for s in question.supporting_sentences)
    # Quotations that end in the answer are in the order of the hops, and each is a step.
    ordered = [each.text for each in question.supporting_sentences[-1:]] == question.answers[:1]
    steps = {(p.passage, p.strip if ordered else 0): Step(p, quoted=True) for p in quoted if p}
    answers = [*question.answers, *(part.answer for part in question.decomposition)]
    for document in question.gold:
        if not any(passage.document == document for passage, _ in steps):
            guessed = (suite.find(document, text, question) for text in answers if len(text) > 3)
            place = next(filter(None, guessed), strip_place(suite.passages[document][0], 0))
            steps[place.passage, 0] = Step(place, quoted=False)
    chain = list(steps.values())
    if question.type == "comparison":
        return chain
    if ordered:
        for index, step in enumerate(chain[:-1], 1):
            later = (other.place for other in chain[index:])
            text = " ".join(f"{p.passage.headings[-1:]} {p.passage.strips[p.strip]}" for p in later)
            step.leads_to = chain[index]
            step.bridge = _bridge(strip_place(step.place.passage, step.place.strip), text, question)
        return chain
    for index, step in enumerate(chain):
        for other in chain[index + 1 :] + chain[:index]:
            if not _reaches(other, step) and (bridge := _mention(question, step, other)):
                step.bridge, step.leads_to = bridge, other
                break
    return chain


def _bridge(strip: Place, later: str, question: Question) -> Place | None:
    """In a row, a whole value, since tables share the words of their headers too."""
    for value in sorted(cells(strip.text).values(), key=len, reverse=True):
        if value in later and value.casefold() not in question.question.casefold():
            start = strip.start + strip.text.index(f": {value}") + 2
            return Place(strip.passage, start, start + len(value))
    return _shared(strip, later, 1, ignored=question.question)


def _reaches(step: Step | None, goal: Step) -> bool:
    return step is not None and (step is goal or _reaches(step.leads_to, goal))


def _mention(question: Question, step: Step, other: Step) -> Place | None:
    """Where this step names the other's title or subject, which the question does not."""
    target, passage = other.place.passage, step.place.passage
    title = re.sub(r" \(.*", "", "".join(target.headings[-1:]))
    region = step.place if step.quoted else Place(passage, 0, len(passage.text))
    options = [_shared(region, title, len(_WORD.findall(title)) // 2 + 1)]
    for part in question.decomposition:
        if part.answer and part.answer in target.text:
            options.append(_shared(region, part.answer, len(_WORD.findall(part.answer))))
    asked = set(terms(question.question))
    return next((o for o in options if o and not set(terms(o.text)) <= asked), None)


def _shared(region: Place, text: str, fewest: int, ignored: str = "") -> Place | None:
    """The longest run of words that the region has in common with the text."""
    words = list(_WORD.finditer(region.passage.text, region.start, region.end))
    skip = set(_WORD.findall(ignored.lower()))
    matcher = SequenceMatcher(
        lambda word: word in skip or (bool(skip) and not terms(word)),
        [word[0].lower() for word in words],
        _WORD.findall(text.lower()),
        autojunk=False,
    )
    start, _, size = matcher.find_longest_match()
    if size < max(fewest, 1):
        return None
    place = Place(region.passage, words[start].start(), words[start + size - 1].end())
    return place if width(place.text) >= SHORTEST_BRIDGE else None


def chain_examples(
    suite: Suite, question: Question, chain: list[Step], retrieved: list[Passage], random: Random
) -> Iterator[Example]:
    order = _in_order(chain, random)
    text = question.question
    gold = {step.place.passage for step in chain}
    sole = {
        p.document for p in gold if len(suite.passages[p.document][0].headings) == len(p.headings)
    }
    wrong = [p for p in retrieved if p not in gold and p.document not in sole]
    facts: tuple[str, ...] = ()
    last = order[-1]
    for step in (step for step in order if step.place.passage != last.place.passage):
        place = step.bridge or step.place
        # A passage with the answer in it may be enough, whatever else the question mentions.
        unsure = not step.leads_to and question.type == "bridge" and _answer(suite, question, step)
        span = (place.start, place.end)
        yield Example(Pair(text, place.passage, facts), True, None if unsure else False, True, span)
        for passage in pick(wrong, random) if not facts else []:
            yield Example(Pair(text, passage), False, False)
        facts += (fact(place.passage, place.strip),)
    if facts and random.random() < STRAY_LINK:
        facts = stray_facts(wrong, random) + facts
    answer = _answer(suite, question, last) or last.place
    yield Example(Pair(text, answer.passage, facts), True, True, span=(answer.start, answer.end))
    for passage in pick(wrong, random):
        yield Example(Pair(text, passage, facts), False, False)
    if last.quoted and (holed := hole(answer)).strips:
        yield Example(Pair(text, holed, facts), None, False, None)
    if facts and any(step.leads_to is last for step in order) and random.random() < 0.5:
        yield Example(Pair(text, answer.passage, facts[:-1]), None, False, None)


def _answer(suite: Suite, question: Question, step: Step) -> Place | None:
    if any(answer in ("yes", "no") or answer in question.question for answer in question.answers):
        return None  # A comparison's answer is worked out, not found.
    found = (suite.find(step.place.passage.document, a, question) for a in question.answers)
    return next((place for place in found if place and place.passage == step.place.passage), None)


def _in_order(chain: list[Step], random: Random) -> list[Step]:
    """As hops would meet them: what the question names, then what those steps lead to."""
    shuffled = random.sample(chain, len(chain))
    return sorted(
        shuffled, key=lambda step: (sum(_reaches(s, step) for s in chain), step.bridge is None)
    )
