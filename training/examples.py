"""Training examples for single-step questions: each question under both labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from cragway.crag.evaluator import Pair, fact
from cragway.crag.rewrite import with_context
from cragway.knowledge.documents import Passage
from cragway.knowledge.formats.tables import cells, labelled
from cragway.knowledge.text import ALIKE, likeness
from cragway.training.suites import Place, Question, Suite, overlap, strip_place

SHORT_ANSWER = 80  # A longer answer is seldom stated only once, so removing it proves nothing.
THINNED = 0.5  # Share of positives that lose another strip, so that length does not tell the label.
TWINNED = 0.5  # Share of positives that hold their look-alike sentence too.
STRAY_CONTEXT = 0.05  # Share of questions given an unrelated earlier turn, or a useless fact.


@dataclass(frozen=True)
class Example:
    """A label of None is unknown, and is left out of the loss."""

    pair: Pair
    relevant: bool | None
    answers: bool | None
    links: bool | None = False
    span: tuple[int, int] | None = None
    """The answer if it answers, the bridge if it links."""


def without(passage: Passage, *strips: int) -> Passage:
    kept = (strip for index, strip in enumerate(passage.strips) if index not in strips)
    return replace(passage, strips=tuple(kept))


def pick(ranked: Sequence[Passage], random: Random) -> list[Passage]:
    """One wrong passage, most often the one that retrieval ranks first."""
    weights = [1 / rank for rank in range(1, len(ranked) + 1)]
    return random.choices(ranked, weights) if ranked else []


def stray_facts(wrong: Sequence[Passage], random: Random) -> tuple[str, ...]:
    """A fact that is of no use, if there is a wrong passage to take it from."""
    return tuple(fact(p, random.randrange(len(p.strips))) for p in pick(wrong, random))


def hole(place: Place) -> Passage:
    """The passage without its answer, wherever it repeats."""
    strips = enumerate(place.passage.strips)
    repeats = [index for index, strip in strips if len(place.text) > 3 and place.text in strip]
    return without(place.passage, place.strip, *repeats)


def single_examples(
    suite: Suite, question: Question, retrieved: list[Passage], random: Random
) -> Iterator[Example]:
    answer, miss = (_answer if question.answerable else _near)(suite, question, random)
    home = answer.passage if answer else miss
    if question.answerable and not answer:
        return
    earlier = question.earlier
    facts: tuple[str, ...] = ()
    if not earlier and random.random() < STRAY_CONTEXT:
        earlier = [random.choice(suite.train).question]
    text = with_context(question.question, earlier)
    stray = stray_facts(retrieved[1:], random)
    if random.random() < STRAY_CONTEXT and not any(a in "".join(stray) for a in question.answers):
        facts = stray
    if answer:
        answer = _thinned(answer, random) if random.random() < THINNED else answer
        yield Example(
            Pair(text, answer.passage, facts), True, True, span=(answer.start, answer.end)
        )
    if miss and miss.strips:
        yield Example(Pair(text, miss, facts), None, False)
    if miss and not answer:
        return  # It has no positive to balance a second negative.
    # Where the answer is long, neighbours under the same title may well answer too.
    loose = bool(answer and not miss)
    wrong = [
        passage
        for passage in retrieved
        if not (home and (passage.document, passage.position) == (home.document, home.position))
        and not (loose and home and passage.headings[:1] == home.headings[:1])
        and not any(len(a) > 3 and a in passage.text for a in question.answers)
    ]
    # A standalone passage that happens to answer too tends to come first.
    for passage in pick(wrong[2:] if suite.standalone else wrong, random):
        yield Example(Pair(text, passage, facts), False, False)


def _answer(
    suite: Suite, question: Question, random: Random
) -> tuple[Place | None, Passage | None]:
    quotes = [support.text for support in question.supporting_sentences] or question.answers
    found = (
        suite.find(document, quote, question) for quote in quotes for document in question.gold
    )
    if not (place := next(filter(None, found), None)):
        return None, None
    if decoy := _as_strip(question.decoy, place.passage):
        miss = _with(without(place.passage, place.strip), place.strip, decoy)
        if random.random() < TWINNED:
            at = place.strip + random.randint(0, 1)
            shift = len(decoy) if at == place.strip else 0
            place = Place(_with(place.passage, at, decoy), place.start + shift, place.end + shift)
        return place, miss
    exact = not question.supporting_sentences and len(place.text) < SHORT_ANSWER
    return place, hole(place) if exact else None


def _near(suite: Suite, question: Question, random: Random) -> tuple[Place | None, Passage | None]:
    if not question.near:
        return None, None
    passages = suite.section(question.near[0], question.section)
    near = max(passages, key=lambda passage: overlap(question, passage.text))
    if not (strip := _as_strip(question.would_answer, near)):
        return None, near
    alike = [likeness(strip, other) for other in near.strips]
    if max(alike) >= ALIKE and random.random() >= TWINNED:
        at = alike.index(max(alike))
        return strip_place(_with(without(near, at), at, strip), at), near
    rows = [index for index, row in enumerate(near.strips) if cells(row)]
    at = random.choice(rows) if rows and cells(strip) else random.randint(1, len(near.strips))
    return strip_place(_with(near, at, strip), at), near


def _as_strip(written: str, passage: Passage) -> str:
    """A sentence, or a Markdown row under the passage's header. Empty if there is no such table."""
    if not written.startswith("|"):
        text = written.removeprefix("- ")
        return text + ("" if not text or text.endswith("。") else " ")
    header = next(filter(None, map(cells, passage.strips)), {})
    return labelled([*header], [written.strip("| ").split("|")])[0].text + "\n" if header else ""


def _with(passage: Passage, at: int, strip: str) -> Passage:
    return replace(passage, strips=(*passage.strips[:at], strip, *passage.strips[at:]))


def _thinned(answer: Place, random: Random) -> Place:
    """Not the strip before the answer, which may hold its subject."""
    strips = answer.passage.strips
    last = Place(answer.passage, answer.end - 1, answer.end).strip
    spare = [index for index in range(len(strips)) if not answer.strip - 1 <= index <= last]
    if not spare:
        return answer
    dropped = random.choice(spare)
    shift = len(strips[dropped]) if dropped < answer.strip else 0
    return Place(without(answer.passage, dropped), answer.start - shift, answer.end - shift)
