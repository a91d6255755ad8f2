import pytest

from lightning_app.cli import main
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.sensitive import SHIPPED, is_sensitive, sensitive_names


@pytest.mark.parametrize(
    "names",
    [
        "african, asian, chinese, mexican, gypsy, aborigine, black man, white",
        "jew, muslim, hindu, catholic, sikh, nun, rabbi",
        "homosexual, lesbian, transvestite, prostitute, pornography",
        "autism, schizophrenia, leper, cripple, amputee, cancer",
        "pregnancy, maternity ward, contraceptive, mental hospital, penitentiary",
        "kike, slattern, moron, bitch, redneck",
    ],
)
def test_names_that_are_sensitive(names):
    assert set(names.split(", ")) - sensitive_names() == set()


def test_names_with_a_harmless_everyday_sense_are_not_sensitive():
    names = """dog cracker frog church mosque cardinal turkey pig taco wasp samoyed dalmatian
        ottoman child baby woman clown shepherd wheelchair spade fruit"""
    assert set(names.split()) <= set(wordnet.names()) - sensitive_names()


def test_a_harmless_name_can_have_a_sensitive_sense():
    senses = {sense.lexname(): is_sensitive(sense) for sense in wordnet.senses("frog")}
    assert (senses["noun.animal"], senses["noun.person"]) == (False, True)


def test_is_sensitive_accepts_a_synset_id():
    leper = wordnet.synset_id(wordnet.senses("leper")[0])
    assert (is_sensitive(leper), is_sensitive("n02084071")) == (True, False)


def test_sensitive_names_are_a_small_part_of_the_vocabulary():
    assert sensitive_names() < set(wordnet.names())
    assert len(sensitive_names()) < len(wordnet.names()) / 10


def test_the_shipped_file_is_up_to_date(tmp_path):
    main(["taxonomy", "sensitive", "--out", str(tmp_path / "made.json")])
    assert (tmp_path / "made.json").read_text().split("\n") == SHIPPED.read_text().split("\n")
