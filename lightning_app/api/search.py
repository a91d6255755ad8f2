"""`search` for notebooks and scripts."""

import os
from collections.abc import Iterable
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from lightning_app.api import inputs
from lightning_app.api.calls import public_call
from lightning_app.api.inputs import Embeddings, File, Images, OneImage
from lightning_app.curation.search import Query, Searcher
from lightning_app.curation.sentences import clean_query
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE, Pretrained, find_model
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError
from lightning_app.files import cache_folder, user_path
from lightning_app.outputs.own_names import read_own_names


@public_call()
def search(
    images: Images | Embeddings,
    text: str | None = None,
    top: int = 10,
    *,
    like: OneImage | None = None,
    keys: Iterable[Any] | None = None,
    run: File | None = None,
    vision_language: File | None = None,
) -> pd.DataFrame:
    """Find the images that best match a text, or that are most like an example.

    The model stays loaded between calls. Embeddings are cached, and shared with `discover` and
    `tag`, so a later call reads and encodes only the files that were added or changed.

    Args:
        images: A folder, a glob pattern or WebDataset shards; an image or a list of images, as
            for `tag`; or an [N, D] array of embeddings from the `vision_language` model.
        text: What to find, in any language that the model knows. It may have English negations,
            as in "a beach without people", and the names and tags that you gave in `run`.
        top: How many images to return.
        like: An example image, in place of `text`.
        keys: With an array of embeddings, the key of each row. A `.npz` file has its own.
        run: The folder of a run. By default, runs/discover and runs/tag, if they exist.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder.
            By default, SigLIP 2.

    Returns:
        The columns `key` and `score`, best first. A plain text's score is its cosine similarity,
        clipped at 0. `attrs["skipped"]` maps the key of each unreadable image to the reason.

    Raises:
        InputError: If an argument or a file cannot be used. The message says what to change.

    Example:
        >>> search("photos/", "a dog catching a frisbee", top=3)
    """
    if (text is None) == (like is None):
        raise InputError("Give either `text` or an example image as `like`.")
    if not isinstance(text, str | None):
        raise InputError(f"`text` must be one string, got {type(text).__name__}: or use `like`.")
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"`top` must be a positive integer, got {top!r}.")
    text = None if text is None else clean_query(text)
    source = inputs.source(images, keys=keys)
    if isinstance(source, EmbeddingRows) and run is not None:
        raise InputError("A run's names cannot be matched to embeddings: pass the images.")
    model = find_model(os.fspath(vision_language or DEFAULT_VISION_LANGUAGE))
    searcher = _searcher(model, Runtime.create(), cache_folder())
    if text is not None:
        runs = [user_path(run)] if run else []
        names = {} if isinstance(source, EmbeddingRows) else read_own_names(runs)
        query = Query.of(text, searcher.embed_text, names)
    elif len(example := inputs.source([like])) == 1:
        query = Query(searcher.embed_example(example))
    else:
        raise InputError(f"`like` must be one image, but {like} holds {len(example):,}.")
    best, skipped = searcher.search(source, query, int(top))
    # Arrow-backed strings reject a file name that is not valid UTF-8.
    table = pd.DataFrame(best, columns=["key", "score"], dtype=object).astype({"score": float})
    table.attrs["skipped"] = dict(skipped)
    return table


@lru_cache(maxsize=2)
def _searcher(model: Pretrained, runtime: Runtime, _cache_folder: Path) -> Searcher:
    """Keep the latest models loaded. A searcher stays with the cache folder that it began with."""
    return Searcher(model.name, runtime)
