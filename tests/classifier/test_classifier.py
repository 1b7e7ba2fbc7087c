import pytest

from cragway.classifier.training import read_labelled
from cragway.config.errors import InvalidInputError


@pytest.mark.parametrize(
    ("question", "route"),
    [
        ("Good morning!", "direct"),
        ("What is 17 times 23?", "direct"),
        ("把这句话翻译成英文：明天见。", "direct"),
        ("hi, what's the staff discount?", "single"),
        ("会员卡丢了怎么办", "single"),
        ("Where was the director of the film Paper Harbour born?", "multi"),
    ],
)
async def test_shipped_weights(gateway, question, route):
    assert (await gateway.route(question)).route == route


async def test_a_team_trains_its_own(cli, open_gateway, tmp_path):
    words = {"Direct": "ping", "single": "invoice", "MULTI": "audit"}
    rows = [f"{word} number {n};{route}" for route, word in words.items() for n in range(6)]
    (tmp_path / "ours.csv").write_text(
        "\ufeffOur labels\r\n\r\nQuestion;Route\r\n" + "\r\n".join(rows)
    )
    assert cli("classifier", "train", "ours.csv", "--out", "ours.safetensors").returncode == 0
    gateway = open_gateway(classifier=tmp_path / "ours.safetensors")
    assert [(await gateway.route(f"{word} number 9")).route for word in words.values()] == [
        "direct",
        "single",
        "multi",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,route\nHello,chat", "line 2: the route 'chat'"),
        ("question,route\nHello,direct", "there are 1 direct, 0 single, 0 multi"),
        ("text,label\nHello,direct", "no header row with the columns question and route"),
    ],
)
def test_bad_labels_say_why(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        read_labelled([tmp_path / "a.csv"])
