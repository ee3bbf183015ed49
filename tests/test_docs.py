import re
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[1]
CODE_BLOCKS_BY_PAGE = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
    for page in [PROJECT_ROOT / "README.md", *PROJECT_ROOT.glob("docs/*.md")]
}


@pytest.mark.parametrize("page", sorted(page for page, blocks in CODE_BLOCKS_BY_PAGE.items() if blocks))
def test_documented_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in CODE_BLOCKS_BY_PAGE[page]:
        exec(compile(block, page, "exec"), namespace)
    assert "incluster" in namespace
