"""Discovery on synthetic embeddings in which each word is a direction."""

import re
import zlib
from functools import cache

import torch
import torch.nn.functional as F

from lightning_app.discovery.describe import describe
from lightning_app.discovery.method import solve
from lightning_app.discovery.methods.default import Default
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import Lexicon, Problem
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy.words.vocabulary import Candidate, default_candidates, listed_candidates
from lightning_app.vectors.kmeans import UNLABELLED
from lightning_app.vectors.rows import UnitRows
from tests.support.problems import numbered_images

WIDTH = 512
BREEDS = """beagle poodle collie pug dalmatian whippet basenji samoyed borzoi saluki keeshond vizsla
papillon rottweiler weimaraner bloodhound schipperke kuvasz komondor briard""".split()  # noqa: SIM905
GUESSES = ["wife", "grandchild", "adoptive parent", "nationalist", "unemployed person", "hostage"]
GUESSES += ["mother", "tourist", "millionaire", "thief", "widow", "refugee", "liar", "immigrant"]


@cache
def direction(word):
    generator = torch.Generator().manual_seed(zlib.crc32(word.encode()))
    return F.pad(F.normalize(torch.randn(WIDTH - 1, generator=generator), dim=0), (0, 1))


def meaning(name):
    """Return a name's embedding. A breed is similar to `dog`, and each of `GUESSES` to `woman`."""
    if len(words := re.split(" in | on a ", name)) > 1:
        return F.normalize(sum(map(meaning, words)), dim=0)
    kind = "dog" if name in BREEDS else "woman" if name in GUESSES else name
    return F.normalize(direction(name) + direction(kind), dim=0)


def encode(texts):
    names = (re.sub(r"^a photo of an? |\.$|,.*", "", text) for text in texts)
    return torch.stack([*map(meaning, names)])


def find(photos, k=None, labels=(), sensitive=False, by="subject", vocabulary=None):
    """Run the default method, and return the problem and the findings.

    Each photo is given as the words that it shows, joined by " + ". The first photos get `labels`.
    """
    known = list(dict.fromkeys(labels))
    own = listed_candidates(vocabulary) if vocabulary else default_candidates(by, sensitive)
    if by == "subject" and not vocabulary:  # A few names are enough, and quicker.
        own = [it for it in own if it.zipf or it.name.lower() in {*BREEDS, *GUESSES}]
    candidates = [*map(Candidate, known), *(it for it in own if it.name not in known)]
    vectors = encode([candidate.text for candidate in candidates])
    lexicon = Lexicon(candidates, vectors, encode, bool(vocabulary), sensitive, len(known), by)
    generator = torch.Generator().manual_seed(0)
    shown = torch.stack([sum(map(meaning, photo.split(" + "))) for photo in photos])
    noise = F.normalize(torch.randn(2, *shown.shape, generator=generator), dim=2)
    # A real model's cosines between images and texts are about 0.1. No text has the last axis.
    images = F.normalize(0.15 * shown + 0.1 * noise[0] + torch.eye(WIDTH)[-1])
    features = F.normalize(shown + 0.7 * noise[1])
    classes = [*map(known.index, labels), *[UNLABELLED] * (len(photos) - len(labels))]
    problem = Problem(UnitRows(images), UnitRows(features), torch.tensor(classes), lexicon)
    found = solve(problem, Default(), Options(k))
    return problem, describe(problem, found, numbered_images(images, features), Tuning())
