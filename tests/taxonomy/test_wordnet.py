import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.class_names import plain_class_name


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks a data loader's workers.")
def test_forked_workers_read_the_right_synsets():
    assert wordnet.first_lemma(wordnet.find_synset("n02084071")) == "dog"
    lemmas = dict(list(wordnet._first_lemmas().items())[::8])
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        found = list(pool.map(plain_class_name, lemmas, chunksize=500))
    assert found == [lemma.replace("_", " ") for lemma in lemmas.values()]
