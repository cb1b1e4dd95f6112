import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
SCRIPT = runpy.run_path(str(ROOT / "docs/draw.py"))


def draw(text, folder):
    (page := folder / "page.md").write_text(text)
    SCRIPT["draw"](page, folder)


def test_a_picture_is_the_figure_that_the_code_above_it_drew(tmp_path):
    block = "```python\nimport matplotlib.pyplot as plt\nplt.figure(facecolor={!r})\n```\n"
    text = block.format("red") + "![a](images/one.png)\n" + block.format("blue") + "![b](images/two.png)\n"
    draw(text + "```python\nraise AssertionError('no picture needs this')\n```\n", tmp_path)
    for name, colour in {"one": [255, 0, 0], "two": [0, 0, 255]}.items():
        assert np.array(Image.open(tmp_path / f"{name}.png").convert("RGB"))[0, 0].tolist() == colour


def test_a_picture_that_nothing_draws_is_an_error(tmp_path):
    SCRIPT["plt"].close("all")
    with pytest.raises(ValueError, match="draws stray.png"):
        draw("![a](images/stray.png)\n", tmp_path)


@pytest.mark.parametrize("page", SCRIPT["PAGES"].values(), ids=SCRIPT["PAGES"])
def test_a_page_defines_the_variables_that_its_drawings_read(page):
    parts = SCRIPT["BLOCK_OR_IMAGE"].findall(page.read_text(encoding="utf-8"))
    defined = {name for block, _ in parts for name in compile(block, page.name, "exec").co_names}
    for drawing in filter(None, (SCRIPT["DRAWINGS"].get(image) for _, image in parts)):
        assert set(inspect.signature(drawing).parameters) <= defined, drawing.__name__


@pytest.mark.parametrize("seed", [1, 2])
def test_the_readme_s_saving_holds_on_other_seeds(seed):
    parts = SCRIPT["BLOCK_OR_IMAGE"].findall((ROOT / "README.md").read_text(encoding="utf-8"))
    first = next(block for block, _ in parts if block)
    assert "seed=0" in first
    exec(first.replace("seed=0", f"seed={seed}"), variables := {})
    # The least is 24.0, by a local search. Twenty runs of the fine grid alone reach 26 to 34.
    assert variables["best"].fun < 25.5


def test_every_picture_and_drawing_is_on_a_page():
    text = "".join(page.read_text(encoding="utf-8") for page in SCRIPT["PAGES"].values())
    shown = {image for _, image in SCRIPT["BLOCK_OR_IMAGE"].findall(text) if image}
    assert {path.stem for path in ROOT.glob("docs/images/*.png")} == shown >= set(SCRIPT["DRAWINGS"])
