import pytest

from cragway.router.phrases import greeting


@pytest.mark.parametrize(
    ("message", "reply"),
    [
        ("That explains a lot, thanks.", "You're welcome."),
        ("好的，谢谢", "不客气。"),
        ("Say thanks in French", None),
        ("Hi, write me a poem", None),
        ("把你好翻译成英文", None),
        ("你好，讲个笑话", None),
    ],
)
def test_a_request_that_holds_a_greeting_is_not_answered_with_one(message, reply):
    assert greeting(message) == reply
