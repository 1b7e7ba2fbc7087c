"""The console, in real Chromium and against real Consul."""

import asyncio
import csv
import re

import httpx2
import pytest
import pytest_asyncio
import yaml
from playwright.async_api import async_playwright, expect
from support import ANSWERABLE, ROOT, UNANSWERABLE, write_policy
from support.consul import Agent, Prefix
from support.processes import program, serving

from cragway.config.source import FileSource
from cragway.gateway.keys import create_key
from cragway.router import Settings

MARKUP = '<img src="x" onerror="document.title=1"><b id="injected">bold</b>'
PAGES = ("playground", "thresholds", "history", "gaps", "queue", "export")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

in_browser = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=60_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = program("chromium")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, request):
    """It fails the test on a script's error, or on anything that the security policy blocks.

    Name it after `url`, so that it closes while the server still answers.
    """
    faults, locale = [], getattr(request, "param", "en-GB")
    async with await browser.new_context(locale=locale) as context:
        context.set_default_timeout(60_000)
        opened = await context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("console", lambda line: faults.append(line.text))
        yield opened
    assert [fault for fault in faults if "responded with a status of 4" not in str(fault)] == []


@pytest.fixture
def client(url):
    with httpx2.Client(base_url=url, timeout=60) as opened:
        yield opened


@pytest.fixture
def wordy(client, home):
    """A knowledge base of one passage that is too long for refining to keep whole."""
    filler = [f"Locker {n} stands along the north wall of the yard." for n in range(13)]
    text = " ".join(["You can carry over four days of leave.", *filler])
    client.put("/v1/kb/wordy/documents/leave", json={"text": text}).raise_for_status()
    return write_policy(home, "wordy", "thresholds: {correct: 0, incorrect: 0}\n")


async def press(scope, name):
    await scope.get_by_role("button", name=name, exact=True).click()


async def visit(page, name):
    await page.get_by_role("link", name=name, exact=True).click()
    await expect(page.locator("h1")).to_have_text(name)


async def ask(page, question):
    """The verdict's badge."""
    await visit(page, "Playground")
    await page.get_by_label("Question").fill(question)
    async with page.expect_response("**/v1/explain"):
        await press(page, "Ask")
    return page.locator(".result .badge")


def slider(page, name):
    return page.get_by_role("slider", name=f"{name} threshold", exact=True)


async def drag_to_zero(page, name):
    await slider(page, name).locator("b").hover()
    await page.mouse.down()
    await page.mouse.move(0, 300, steps=4)
    await page.mouse.up()
    await expect(slider(page, name)).to_have_attribute("aria-valuenow", "0")


@in_browser
async def test_ask_label_drag_apply_to_consul_and_roll_back(page, home, tmp_path):
    with Agent(tmp_path) as agent:
        consul = Prefix(agent)
        with serving(Settings(home=home, consul=consul.settings())) as url:
            await page.goto(url)
            await expect(await ask(page, UNANSWERABLE)).to_have_text("Incorrect")
            await expect(page.locator(".gauge").first).to_contain_text("Correct ≥ 0.70")

            await visit(page, "Labelling")
            await expect(page.locator(".answer")).to_have_text(UNANSWERABLE)
            await press(page, "The documents do not answer it")
            await expect(page.get_by_text("Nothing to label")).to_be_visible()
            [logged] = await (await page.request.get(f"{url}/v1/decisions/handbook")).json()
            assert logged["queue"]["feedback"]["answerable"] is False

            await visit(page, "Thresholds")
            await drag_to_zero(page, "Incorrect")
            await drag_to_zero(page, "Correct")
            await expect(page.locator(".flips .badge")).to_have_text(["Incorrect", "Correct"])
            assert consul.get("kb/handbook") is None
            await press(page, "Apply")
            await expect(page.get_by_role("status")).to_contain_text("Applied as version")
            stored = yaml.safe_load(consul.get("kb/handbook"))
            assert stored["thresholds"] == {"correct": 0, "incorrect": 0}
            await expect(await ask(page, UNANSWERABLE)).to_have_text("Correct")
            await expect(page.locator(".gauge").first).to_contain_text("Correct ≥ 0.00")

            await visit(page, "Policy history")
            await press(page, "Roll back to this")
            await expect(page.get_by_role("dialog")).to_contain_text("correct: 0.0 → 0.7")
            await press(page, "Roll back")
            await expect(page.get_by_role("status")).to_contain_text("Rolled back to revision 0")
            assert consul.get("kb/handbook") is None
            await expect(await ask(page, UNANSWERABLE)).to_have_text("Incorrect")


@in_browser
async def test_keys_move_a_routes_own_threshold_and_a_stale_apply_is_refused(url, home, page):
    policy = write_policy(home, "handbook", "routes: {single: {thresholds: {correct: 0.5}}}")
    await page.goto(f"{url}/console#page=thresholds")
    await slider(page, "Correct").press("ArrowRight")
    await slider(page, "Incorrect").press("End")  # It stops at the other.
    await expect(page.get_by_role("button", name="Both routes")).to_be_disabled()
    await press(page, "Apply")
    await expect(page.get_by_role("status")).to_contain_text("Applied as version")
    routes = {"single": {"thresholds": {"correct": 0.51, "incorrect": 0.51}}}
    assert yaml.safe_load(policy.read_text()) == {"format": 1, "routes": routes}

    await slider(page, "Correct").press("PageUp")
    policy.write_text("max_rewrites: 2")
    await press(page, "Apply")
    await expect(page.get_by_role("alert")).to_contain_text("Someone else changed")
    assert policy.read_text() == "max_rewrites: 2"


@in_browser
async def test_markup_and_formulas_stay_text(url, home, client, page):
    question = f"=1+1 {MARKUP} When does the canteen open?"
    text = f"The canteen opens at noon {MARKUP}."
    document = {"title": MARKUP, "text": text, "metadata": {"url": "javascript:void(0)"}}
    client.put("/v1/kb/canteen/documents/hours", json=document).raise_for_status()
    # Every answer is partial, so it has evidence and is a gap too.
    write_policy(
        home,
        "canteen",
        f"# {MARKUP}\nthresholds: {{correct: 1, incorrect: 0}}\nroutes.direct.enabled: false",
    )
    await page.goto(f"{url}/console#kb=canteen")
    await ask(page, question)
    await expect(page.locator(".result h2")).to_have_text(question)
    await expect(page.locator(".passage strong")).to_have_text(MARKUP)
    await expect(page.locator(".passage .text")).to_have_text(text)
    for name in ("Playground", "Thresholds", "Policy history", "Gaps", "Labelling", "Export"):
        await visit(page, name)
        if name == "Thresholds":
            await slider(page, "Correct").press("Home")
        await expect(page.locator("main")).to_contain_text(MARKUP)
        await expect(page.locator("main img, main a, #injected")).to_have_count(0)
    async with page.expect_download() as download:
        await press(page, "Download CSV")
    saved = await (await download.value).path()
    [row] = csv.DictReader(saved.read_text("utf-8-sig").splitlines())
    assert row["question"] == f"'{question}"


@in_browser
async def test_a_key_is_asked_for_and_kept_only_for_the_tab(url, home, wordy, page):
    key = await create_key(FileSource(home / "policies"), "desk", ["wordy"], ["ask"], 1000)
    await page.goto(url)
    await page.get_by_label("API key").fill("wrong")
    await press(page, "Continue")
    await expect(page.get_by_role("alert")).to_have_text("That key is unknown or revoked.")
    await page.get_by_label("API key").fill(key)
    await press(page, "Continue")
    await expect(page.locator("aside option")).to_have_text(["wordy"])
    await expect(await ask(page, ANSWERABLE)).to_have_text("Correct")
    await expect(page.locator("mark").first).to_be_visible()
    await expect(page.locator("del").first).to_be_visible()
    assert await page.evaluate("() => Object.values(sessionStorage)") == [key]
    assert await page.context.storage_state() == {"cookies": [], "origins": []}
    await visit(page, "Gaps")
    await expect(page.get_by_role("alert")).to_contain_text("lacks the right to admin")
    await press(page, "Forget key")
    await expect(page.get_by_role("dialog")).to_be_visible()
    assert await page.evaluate("() => sessionStorage.length") == 0


@in_browser
@pytest.mark.parametrize("page", ["zh-CN"], indirect=True)
async def test_empty_pages_follow_the_browsers_language_until_it_is_switched(url, page):
    for name in PAGES:
        await page.goto(f"{url}/console#page={name}")
        await expect(page.locator(f"nav [aria-current][href*={name}]")).to_be_visible()
        await expect(page.locator(".empty h2")).to_contain_text("没有")
    await press(page, "English")
    await page.reload()
    await expect(page.locator(".empty h2")).to_have_text("Nothing to export")


def test_both_languages_have_every_phrase_with_the_same_blanks():
    def phrases(language):
        text = (ROOT / f"gateway/console/{language}.js").read_text("utf8")
        found = re.findall(r'^  "?([\w.]+)"?:\s+(".*"),$', text, re.MULTILINE)
        return {key: set(re.findall(r"\{\d\}", phrase)) for key, phrase in found}

    assert phrases("en") == phrases("zh")
    assert set(PAGES) < phrases("en").keys()


def test_only_the_static_files_are_open(client, home):
    asyncio.run(create_key(FileSource(home / "policies"), "ops", None, ["admin"], 1000))
    for path in ("/", "/console", "/console/", "/console/app.js"):
        policy = client.get(path, follow_redirects=True).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    for path in ("/console/routes.py", "/console/..%2Fkeys.py", "/console/v1/kb"):
        assert client.get(path).status_code == 404
    assert client.get("/consoles").status_code == client.post("/v1/explain").status_code == 401


def test_only_explain_gives_the_dropped_strips(client, wordy):
    query = {"question": ANSWERABLE, "kb": "wordy"}
    explained = client.post("/v1/explain", json=query).json()
    strips, evidence = explained["strips"][0], explained["result"]["evidence"][0]
    assert {strip["kept"] for strip in strips} == {True, False}
    assert all((strip["text"].strip() in evidence["text"]) == strip["kept"] for strip in strips)
    dropped = next(strip["text"].strip() for strip in strips if not strip["kept"])
    assert dropped not in client.post("/v1/ask", json=query).text
    assert dropped not in client.get("/v1/decisions/wordy").raise_for_status().text

    wordy.write_text(wordy.read_text() + "refine: false")
    explained = client.post("/v1/explain", json=query).json()
    assert all(strip["kept"] for strip in explained["strips"][0])
    assert explained["result"]["steps"][0]["thresholds"] == [0, 0]
