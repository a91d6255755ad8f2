"""Progress bars count images."""

import re
from pathlib import Path

from lightning_app.data.sources import open_source
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.files import write_atomic


def test_bars_count_images_and_not_batches(imagetaxa, picture, tiny_siglip, capsys):
    for number in range(4):
        write_atomic(Path(f"photos/{number}.png"), picture("red", number))
    write_atomic(Path("photos/broken.png"), "text")
    write_atomic(Path("tags.txt"), "red\nblue\n")
    settings = [f"--model.vision_language={tiny_siglip}", "--data.batch_size=2"]
    imagetaxa("tag", "photos", "--tree=tags.txt", "--trainer.accelerator=cpu", *settings)
    assert re.search(r"Predicting: 100%.* 5/5 \[.*<.* images", capsys.readouterr().err)

    batches = embed(open_source("photos"), {"": ImageEncoder(str(tiny_siglip), Runtime.create())})
    assert sum(len(batch.samples) for batch in batches.with_progress("Work", delay=0)) == 4
    assert re.search(r"Work: 100%.* 5/5 \[.*<.* images", capsys.readouterr().err)
