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
