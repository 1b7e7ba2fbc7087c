import json
import shutil
import subprocess
import sys

import pytest
from support import ANSWERABLE, EXAMPLES, ROOT, UNANSWERABLE, write_policy
from support.scripted import Reply

from cragway.config.settings import EMBEDDER
from cragway.knowledge.library import Library


def test_asking_a_folder(cli):
    answered = cli("ask", ANSWERABLE, "--docs", EXAMPLES / "handbook", "--explain")
    assert answered.returncode == 0
    assert "four days" in answered.stdout and "(time-off.md)" in answered.stdout
    assert "hop 1" in answered.stdout and "correct" in answered.stdout and " ms" in answered.stdout
    abstained = cli("ask", UNANSWERABLE, "--docs", EXAMPLES / "handbook")
    assert (abstained.returncode, abstained.stdout) == (
        0,
        "I couldn't find the answer in the documents.\n",
    )


def test_a_folder_that_was_asked_is_not_served(cli, tmp_path):
    (tmp_path / "diary").mkdir()
    (tmp_path / "diary" / "a.txt").write_text("You can carry over \x1b[31mnine days of leave.")
    asked = cli("ask", ANSWERABLE, "--docs", "diary")
    assert "nine days" in asked.stdout and "\x1b" not in asked.stdout
    assert [kb["name"] for kb in json.loads(cli("kb", "list", "--json").stdout)] == [
        "handbook",
        "shouce",
    ]


def test_a_folder_is_indexed_again_for_another_embedder(cli, home, scripted):
    asking = ("ask", ANSWERABLE, "--docs", EXAMPLES / "handbook")
    assert cli(*asking).returncode == 0
    scripted.reply = lambda request: Reply(
        {"data": [{"index": n, "embedding": [1, 2]} for n in range(len(request.json["input"]))]}
    )
    again = cli(
        *asking, CRAGWAY_REMOTE_EMBEDDER__URL=scripted.url, CRAGWAY_REMOTE_EMBEDDER__MODEL="b"
    )
    assert again.returncode == 0 and "four days" in again.stdout
    assert "indexed again" in again.stderr
    assert Library(home / "indexes").summary("handbook").embedder == EMBEDDER


def test_a_fault_that_was_worked_around_is_named(cli, scripted):
    scripted.reply = Reply(status=500)
    llm = {"CRAGWAY_LLM__BASE_URL": scripted.url, "CRAGWAY_LLM__MODEL": "down"}
    done = cli("ask", ANSWERABLE, "--kb", "handbook", **llm)
    assert done.returncode == 0 and "four days" in done.stdout
    assert "warning: worked around a fault in" in done.stderr and "llm" in done.stderr


def test_an_unreadable_file_is_named_and_the_rest_is_ingested(cli, tmp_path):
    docs = shutil.copytree(EXAMPLES / "shouce", tmp_path / "docs")
    (docs / "旧.txt").write_bytes("年假".encode("gbk"))
    done = cli("ingest", "mixed", docs)
    assert done.returncode == 1
    assert "旧.txt: not UTF-8" in done.stderr and "4 added" in done.stdout
    assert cli("kb", "delete", "mixed").returncode == 0
    assert "mixed" not in cli("kb", "list").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", " ", "--kb", "handbook"], "question: it is empty"),
        (["ask", "x" * 4001, "--kb", "handbook"], "the limit is 4,000"),
        (["ask", "Why?", "--kb", "legal"], "no knowledge base 'legal'"),
        (["ask", "Why?", "--docs", "empty"], "no documents with text in"),
        (["ask", "Why?", "--docs", "absent"], "absent does not exist"),
        (
            ["ask", "Why?", "--kb", "shouce"],
            "unknown key thresholds.corect; did you mean thresholds.correct?",
        ),
        (
            ["policy", "set", "handbook", "thresholds.incorrect=0.9"],
            "(0.9) is above thresholds.correct (0.7)",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_mistakes_get_one_clear_line(cli, home, tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    write_policy(home, "shouce", "thresholds: {corect: 0.8}")
    done = cli(*arguments)
    assert done.returncode != 0 and done.stdout == ""
    assert message in done.stderr and done.stderr.count("\n") == 1


def test_the_wheel_answers_beside_a_users_own_config_module(cli, tmp_path):
    from support.processes import program

    uv, ignored = program("uv"), shutil.ignore_patterns(".*", "build", "data", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-deps", "-p", sys.executable, "--target", "site", source],
        cwd=tmp_path,
        check=True,
    )
    (tmp_path / "config.py").write_text("raise SystemExit('the wrong config')")
    # The editable install's import hook is set aside, so that only the wheel can be found.
    code = (
        "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in str(f)]\n"
        "import cragway.router as r; assert 'site' in r.__file__.split('/'), r.__file__\n"
        f"with r.Cragway() as gateway: print(gateway.ask({ANSWERABLE!r}).answer)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=cli.env | {"PYTHONPATH": "site"},
        capture_output=True,
        text=True,
    )
    assert "four days" in done.stdout, done.stderr
