"""Whether a list in another language tags as the English one does: docs/results-tagging.md.

python -m benchmarks.quality.tag_languages DATA

DATA holds everyday/. The translations are model-written, and chose none of the constants.
"""

import argparse
from statistics import fmean

from benchmarks.common import add_data
from imagetaxa import tag

WORDS = {  # two lists of ten words
    "English": "girl boy horse train forest lake jacket crowd bench motorcycle "
    "person airplane kitchen cake bed sand fence building bottle umbrella",
    "German": "Mädchen Junge Pferd Zug Wald See Jacke Menschenmenge Bank Motorrad "
    "Person Flugzeug Küche Kuchen Bett Sand Zaun Gebäude Flasche Regenschirm",
    "French": "fille garçon cheval train forêt lac veste foule banc moto "
    "personne avion cuisine gâteau lit sable clôture bâtiment bouteille parapluie",
    "Spanish": "niña niño caballo tren bosque lago chaqueta multitud banco motocicleta "
    "persona avión cocina pastel cama arena valla edificio botella paraguas",
    "Italian": "ragazza ragazzo cavallo treno foresta lago giacca folla panchina moto "
    "persona aereo cucina torta letto sabbia recinzione edificio bottiglia ombrello",
    "Russian": "девочка мальчик лошадь поезд лес озеро куртка толпа скамейка мотоцикл "
    "человек самолёт кухня торт кровать песок забор здание бутылка зонт",
}


def tagged(images, words):
    """The pairs of an image's key and a word's index."""
    tags = tag(images, tree=words).tags
    return set(zip(tags["key"], map(words.index, tags["name"]), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    images = parser.parse_args().data / "everyday"
    found = {
        language: [tagged(images, words.split()[start : start + 10]) for start in (0, 10)]
        for language, words in WORDS.items()
    }
    english = found.pop("English")
    print("| language | F1 against the English list |\n|---|---|")
    for language, lists in found.items():
        pairs = zip(lists, english, strict=True)
        f1 = fmean(2 * len(own & true) / (len(own) + len(true)) for own, true in pairs)
        print(f"| {language} | {100 * f1:.0f} |")


if __name__ == "__main__":
    main()
