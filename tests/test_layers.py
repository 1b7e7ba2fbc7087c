import ast

from support import ROOT

ROWS = [
    ["config"],
    ["models"],
    ["knowledge"],
    ["crag", "classifier"],
    ["router"],
    ["training"],
    ["gateway"],
]


def test_a_package_imports_only_from_the_rows_below_it():
    wrong = []
    for height, row in enumerate(ROWS):
        for package in row:
            allowed = {package, *(name for lower in ROWS[:height] for name in lower)}
            for file in (ROOT / package).rglob("*.py"):
                for node in ast.walk(ast.parse(file.read_text(encoding="utf8"))):
                    if isinstance(node, ast.Import | ast.ImportFrom):
                        for alias in node.names:
                            path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(
                                "."
                            )
                            if path[0] == "cragway" and path[1] not in allowed:
                                wrong.append(f"{file.relative_to(ROOT)} imports {path[1]}")
    assert wrong == []
