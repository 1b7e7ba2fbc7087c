"""What tests share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
ANSWERABLE = "How many days of leave can I carry over?"
UNANSWERABLE = "Which pension provider does the company use?"


def write_policy(home, kb, text):
    path = home / "policies" / ("defaults.yaml" if kb == "defaults" else f"kb/{kb}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf8")
    return path
