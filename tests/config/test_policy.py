"""The schema and the merge."""

import json
import re
from contextlib import suppress

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from cragway.config.errors import InvalidInputError
from cragway.config.policy import DEFAULTS, Policy, json_schema, merge, nest, parse_layer


def merged(*texts):
    return merge([(f"layer {n}", parse_layer(text)) for n, text in enumerate(texts)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thresholds: {corect: 0.8}", "thresholds.corect; did you mean thresholds.correct?"),
        ("thresholds: {incorrect: 0.9}", "incorrect (0.9) is above thresholds.correct (0.7)"),
        ("routes: {multi: {thresholds: {correct: 0.1}}}", "(0.1) on the multi route"),
        ("thresholds: {correct: 80}", "thresholds.correct: Input should be less than or equal"),
        ("thresholds: {correct: .nan}", "thresholds.correct: "),
        ("thresholds: {correct: true}", "thresholds.correct: Input should be a valid number"),
        ("thresholds: 0.8", "thresholds is a section"),
        ("web: {mode: off}", "web.mode: Input should be 'never'"),
        ("web: {allow_domains: ['https://example.com/a']}", "give a bare domain"),
        ("format: 2", "format: Input should be 1"),
        ("- a list", "a policy is a mapping"),
        ("web: {mode: never", "invalid YAML"),
        ("refine: !!bool perhaps", "invalid YAML"),
        ("refine: !!timestamp never", "invalid YAML"),
        ("refine: true\nrefine: false", "'refine' is given twice"),
        ('{"refine": true, "refine": false}', "'refine' is given twice"),
        ("web.mode: never\nweb: {mode: when_unsure}", "'web.mode' is given twice"),
        ('{"abstain_message": "\\ud800"}', "abstain_message: "),
        ("a: &a [1]\nb: *a", "aliases are not supported"),
        pytest.param('{"a":' * 20 + "1" + "}" * 20, "nested deeper", id="deep JSON"),
        pytest.param("[" * 5000, "nested deeper", id="deep YAML"),
        pytest.param("#" * 70_000, "the limit is 64,000", id="long"),
    ],
)
def test_a_bad_policy_gets_one_clear_message(text, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)) as caught:
        merged(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("text", ["", "# nothing yet", "{}", "web:", "routes: {multi: {}}"])
def test_an_empty_policy_gives_the_built_in_values(text):
    policy, origins = merged(text)
    assert policy == Policy() and set(origins.values()) == {"built-in"}
    assert policy.web.mode == "never"


def test_json_is_read_as_json():
    policy, _ = merged(
        '{\n\t"thresholds": {"incorrect": 1e-1},\n\t"abstain_message": "\\ud83d\\ude00"\n}'
    )
    assert (policy.thresholds.incorrect, policy.abstain_message) == (0.1, "😀")


def test_sections_merge_key_by_key_and_lists_are_replaced():
    policy, origins = merged(
        "web: {mode: when_unsure, deny_domains: [a.example]}",
        "web: {deny_domains: ['*.B.example']}",
    )
    assert (policy.web.mode, policy.web.deny_domains) == ("when_unsure", ["b.example"])
    assert (origins["web.mode"], origins["web.deny_domains"]) == ("layer 0", "layer 1")


def test_own_thresholds_outrank_inherited_ones_of_a_route():
    inherited = "routes: {multi: {thresholds: {correct: 0.9, incorrect: 0.4}}}"
    assert merged(inherited, "")[0].thresholds_for("multi").correct == 0.9
    pair = merged(inherited, "thresholds: {correct: 0.6}")[0].thresholds_for("multi")
    assert (pair.correct, pair.incorrect) == (0.6, 0.4)
    both, _ = merged(f"{inherited}\nthresholds: {{correct: 0.6}}")
    assert [both.thresholds_for(route).correct for route in ("single", "multi")] == [0.6, 0.9]


def test_an_escalated_question_takes_the_stricter_of_each_threshold():
    policy, _ = merged(
        "routes: {single: {thresholds: {incorrect: 0.5}}, multi: {thresholds: {correct: 0.9}}}"
    )
    pair = policy.thresholds_for("single", "multi")
    assert (pair.correct, pair.incorrect) == (0.9, 0.5)


VALUES = st.one_of(
    st.none(), st.booleans(), st.integers(-1, 7), st.floats(0, 1), st.text(max_size=5)
)


@given(st.lists(st.dictionaries(st.sampled_from(list(DEFAULTS)), VALUES, max_size=2), max_size=2))
def test_any_layers_are_refused_or_give_a_policy_that_the_schema_accepts(layers):
    with suppress(InvalidInputError):
        policy, origins = merged(*(json.dumps(nest(layer)) for layer in layers))
        jsonschema.validate(policy.model_dump(), json_schema())
        pair = policy.thresholds_for("single", "multi")
        assert pair.incorrect <= pair.correct
        assert all(origins[p] == f"layer {len(layers) - 1}" for top in layers[-1:] for p in top)


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/policy.schema.json").read_text(encoding="utf8"))
    assert published == json_schema(), "run: cragway policy schema > docs/policy.schema.json"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"thresholds": {"corect": 0.8}}, published)


def test_the_manual_lists_every_key_and_its_example_is_valid():
    manual = (ROOT / "docs/policy.md").read_text(encoding="utf8")
    assert [path for path in DEFAULTS if f"`{path}`" not in manual] == []
    example = re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]
    jsonschema.validate(yaml.safe_load(example), json_schema())
    assert merged(example)[0].thresholds.correct == 0.8
