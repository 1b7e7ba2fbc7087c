"""Training examples for multi-hop questions: each step of the chain, given the steps before it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from random import Random

from cragway.crag.evaluator import Pair, fact
from cragway.knowledge.documents import Passage
from cragway.knowledge.text import HAN, terms, width
from cragway.training.examples import Example, hole, pick
from cragway.training.suites import Place, Question, Suite, strip_place

_WORD = re.compile(rf"[{HAN}]|[^\W{HAN}]+")
SHORTEST_BRIDGE = 4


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
    steps = {place.passage: Step(place, quoted=True) for place in quoted if place}
    answers = [*question.answers, *(part.answer for part in question.decomposition)]
    for document in question.gold:
        if not any(passage.document == document for passage in steps):
            guessed = (suite.find(document, text, question) for text in answers if len(text) > 3)
            place = next(filter(None, guessed), strip_place(suite.passages[document][0], 0))
            steps[place.passage] = Step(place, quoted=False)
    chain = list(steps.values())
    if question.type == "comparison":
        return chain
    if [support.text for support in question.supporting_sentences[-1:]] == question.answers[:1]:
        # Quotations that end in the answer are in the order of the hops.
        for step, other in pairwise(chain):
            target = other.place.passage
            sentence = f"{target.headings[-1:]} {target.strips[other.place.strip]}"
            region = strip_place(step.place.passage, step.place.strip)
            step.leads_to = other
            step.bridge = _shared(region, sentence, 1, ignored=question.question)
        return chain
    for index, step in enumerate(chain):
        for other in chain[index + 1 :] + chain[:index]:
            if not _reaches(other, step) and (bridge := _mention(question, step, other)):
                step.bridge, step.leads_to = bridge, other
                break
    return chain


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
    for step in order[:-1]:
        place = step.bridge or step.place
        # A passage with the answer in it may be enough, whatever else the question mentions.
        unsure = not step.leads_to and question.type == "bridge" and _answer(suite, question, step)
        span = (place.start, place.end)
        yield Example(Pair(text, place.passage, facts), True, None if unsure else False, True, span)
        for passage in pick(wrong, random) if not facts else []:
            yield Example(Pair(text, passage), False, False)
        facts += (fact(place.passage, place.strip),)
    last = order[-1]
    answer = _answer(suite, question, last) or last.place
    yield Example(Pair(text, answer.passage, facts), True, True, span=(answer.start, answer.end))
    for passage in pick(wrong, random):
        yield Example(Pair(text, passage, facts), False, False)
    if last.quoted and (holed := hole(answer)).strips:
        yield Example(Pair(text, holed, facts), None, False, None)
    if facts and any(step.leads_to is last for step in order) and random.random() < 0.5:
        yield Example(Pair(text, answer.passage, facts[:-1]), None, False)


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
