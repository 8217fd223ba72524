"""Render the figures of the README and the page on pictures: `python docs/figures/make.py`."""

import io
import pathlib
import re

import matplotlib.pyplot as plt
from PIL import Image

FOLDER = pathlib.Path(__file__).parent


def render(path):
    """Run the page's code, and save what each block draws under the name of the image after it."""
    page, names = path.read_text(), {}
    blocks = re.findall(
        r"```python\n(.*?)```\s*(?:!\[[^\]]*\]\((?:docs/)?figures/([\w-]+\.png)\))?", page, re.S
    )
    for code, image in blocks:
        exec(code, names)
        if image:
            buffer = io.BytesIO()
            plt.gcf().savefig(buffer, dpi=130)
            Image.open(buffer).convert("RGB").quantize(128).save(FOLDER / image, optimize=True)
        plt.close("all")


if __name__ == "__main__":
    render(FOLDER.parents[1] / "README.md")
    render(FOLDER.parent / "pictures.md")
