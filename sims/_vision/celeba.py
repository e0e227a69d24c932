"""A user's own copy of CelebA (Liu et al. 2015), whose terms forbid passing it on."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fwba_jax._inputs.checks import Mistake
from fwba_jax._inputs.names import look_up
from fwba_jax._io.files import reading
from sims._vision.image_data import Images

_SIZE = 32
_TEST_SHARE = 0.1  # in file order, close to the official test partition


def load_celeba(folder: Path, attribute: str, most_rows: int) -> Images:
    """The first `most_rows` images of each split, decoded one at a time and kept as thumbnails."""
    listings = [folder / f"list_attr_celeba.{kind}" for kind in ("txt", "csv")]
    listing = next(filter(Path.exists, listings), listings[0])
    attributes, rows = _read_listing(listing)
    spelled = {name.lower(): name for name in attributes}.get(attribute.lower(), attribute)
    column = look_up("CelebA attribute", spelled, {name: i for i, name in enumerate(attributes, 1)})

    pictures = folder / "img_align_celeba"
    pictures = pictures / pictures.name if (pictures / pictures.name).is_dir() else pictures
    first_test = len(rows) - max(1, round(_TEST_SHARE * len(rows)))
    parts = []
    for split in (rows[:first_test][:most_rows], rows[first_test:][:most_rows]):
        x = np.empty((len(split), _SIZE, _SIZE, 3), np.uint8)
        for place, row in enumerate(split):
            x[place] = _thumbnail(pictures / Path(row[0]).name)
        parts += [x, np.array([row[column] == "1" for row in split], int)]
    return Images(
        f"CelebA ({spelled})", (f"not {spelled}", spelled), parts[0], parts[1], parts[2], parts[3]
    )


def _read_listing(path: Path) -> tuple[list[str], list[list[str]]]:
    """The attributes' names, and a row for each image: its file, then 1 or -1 for each."""
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
        lines = [fields for line in text.splitlines() if (fields := re.findall(r'[^\s,;"]+', line))]
        if len(lines) < 2:
            raise Mistake("it lists no images.")
        promised = int(lines.pop(0)[0]) if lines[0][0].isdigit() else len(lines) - 1
        if len(lines) < 2 or len(lines) - 1 != promised:
            raise Mistake(f"it should list {promised} images, and lists {len(lines[1:])}.")
        header, *rows = lines
        attributes = header[header[0].lower() == "image_id" :]
        for row in rows:
            if len(row) != len(attributes) + 1 or not {"1", "-1"}.issuperset(row[1:]):
                raise Mistake(
                    f"the line of {row[0]} must have {len(attributes)} values of 1 or -1."
                )
    return attributes, rows


def _thumbnail(path: Path) -> np.ndarray:
    with reading(path), Image.open(path) as image:
        image.draft("RGB", (2 * _SIZE, 2 * _SIZE))  # lets the JPEG decoder skip detail
        return np.asarray(ImageOps.fit(image.convert("RGB"), (_SIZE, _SIZE)))
