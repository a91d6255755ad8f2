"""Derive the sensitive senses and names from WordNet's hierarchy, usage notes and glosses.

The roots and exceptions are model-written. In doubt, they mark a word as sensitive.
"""

import json
import re
from pathlib import Path

from nltk.corpus.reader.wordnet import Synset

from lightning_app.files import write_atomic
from lightning_app.taxonomy import wordnet

# These synsets and all their hyponyms are sensitive.
_ROOTS = {
    "race, ethnicity and nationality": """
        african.n.01 amerindian.n.01 black.n.05 white.n.01 person_of_color.n.01 slav.n.01
        jat.n.01 jew.n.01 gentile.n.02 ethnic.n.01 latin.n.03 mestizo.n.01 mixed-blood.n.01
        inhabitant.n.01 native.n.01 native.n.02 primitive.n.01 outcaste.n.01 ethnic_group.n.01
        race.n.03 varna.n.02 nation.n.02 nationality.n.01 chosen_people.n.01 gypsy.n.02
        foreigner.n.01 slave.n.01 caste.n.02 golliwog.n.01 blackface.n.01""",
    "religion": """
        religious_person.n.01 nonreligious_person.n.01 spiritual_leader.n.01 religion.n.01
        religion.n.02 sect.n.01 heretic.n.01 convert.n.01 totemist.n.01 clergy.n.01""",
    "sex and sexuality": """
        homosexual.n.01 heterosexual.n.01 pansexual.n.01 transsexual.n.01 transsexual.n.02
        transvestite.n.01 sex_object.n.01 sex_symbol.n.01 masturbator.n.01 sensualist.n.01
        prostitute.n.01 virgin.n.01 nude.n.03 sexual_activity.n.01 sexual_desire.n.01
        paraphilia.n.01 pornography.n.01 genitalia.n.01 erectile_organ.n.01 nakedness.n.01
        sex_offender.n.01 sexual_assault.n.01 mistress.n.01 nipple.n.01 scrotum.n.01 dildo.n.01
        stripper.n.03 orgy.n.03 breast.n.02 reproductive_organ.n.01 buttocks.n.01 anus.n.01
        bosom.n.03 breast_implant.n.01 contraceptive.n.01 aphrodisiac.n.01 whorehouse.n.01
        massage_parlor.n.01""",
    "pregnancy": """
        pregnancy.n.01 childbirth.n.01 gravida.n.02 abortion.n.01 abortifacient.n.01
        lactation.n.01 lactation.n.02 maternity_ward.n.01 maternity_hospital.n.01 fetoscope.n.01
        electronic_fetal_monitor.n.01""",
    "imprisonment and poverty": """
        penal_institution.n.01 prison_camp.n.01 work_camp.n.01 cellblock.n.01 poorhouse.n.01""",
    "illness and disability": """
        pathological_state.n.01 disorder.n.01 abnormality.n.01 addiction.n.01 poisoning.n.01
        sterility.n.02 amputee.n.01 disability.n.01 symptom.n.01 syndrome.n.02
        mental_illness.n.01 mental_disorder.n.01 sick_person.n.01 handicapped_person.n.01
        cripple.n.01 deaf_person.n.01 visually_impaired_person.n.01 color-blind_person.n.01
        asthmatic.n.01 dyslectic.n.01 case.n.06 drug_user.n.01 compulsive.n.01 anomaly.n.02
        blind.n.01 deaf.n.01 disabled.n.01 sick.n.01 mentally_retarded.n.01 homebound.n.01
        fatness.n.01 retardation.n.04 mental_hospital.n.01 funny_wagon.n.01 lazaretto.n.01
        sanatorium.n.01 sheltered_workshop.n.01 mammogram.n.01""",
    "insults": """
        bad_person.n.01 unwelcome_person.n.01 simpleton.n.01 coward.n.01 weakling.n.01
        clumsy_person.n.01 unskilled_person.n.01 large_person.n.01 small_person.n.01
        thin_person.n.01 killer.n.01 hater.n.01 idler.n.01 bigot.n.01 radical.n.03
        ethnic_slur.n.01 baldhead.n.01 hag.n.01 failure.n.04 outcast.n.01 poor_person.n.01
        homeless.n.01""",
}
_USAGES = {"disparagement.n.01", "ethnic_slur.n.01", "obscenity.n.02"}
_SLUR_GLOSS = re.compile(
    r"\b(offensive|derogatory|disparaging|pejorative|obscene|vulgar|insulting|contemptuous|"
    r"abusive)\b.{0,20}\b(terms?|names?|slang|words?|reference|epithet)\b|ethnic slur|"
    r"term of (abuse|contempt|disparagement|derision)|(considered|now|sometimes|often) offensive|"
    r"\bused (\w+ )?(disparagingly|pejoratively|derogatorily|contemptuously|offensively)"
)
_PERSON_GLOSS = re.compile(
    r"native or (inhabitant|resident)|(native|inhabitant|resident)s? of (the )?[A-Z]|"
    r"member of .*\b(people|peoples|tribe|race|caste|sect|religio\w+|[Cc]hurch)\b|"
    r"\b(descent|ancestry|ethnic\w*|racial\w*|Negro\w*|Black|Jew\w*|Muslim|Islam\w*|Hindu\w*|"
    r"Christian\w*|Catholic|Buddhis\w+|Protestant|\w*sexual\w*|ha(s|d|ving) sex|seduc\w+|"
    r"promiscu\w+|prostitut\w+|adulter\w+|suffer(s|ing) from|afflicted|disabled|deform\w+|"
    r"insane|mentally|stupid\w*|foolish|ugly|unattractive|contemptible|despicable|unpleasant|"
    r"worthless|disreputable|dirty|untidy|fat|ignorant|uncouth|boring|unmarried woman|attractive)\b"
)
# Sensitive words for people that neither the roots nor the gloss patterns catch.
_PEOPLE = """
    abortionist, agnostic, alcoholic, anglophile, animist, arminian, b-girl, babu, bahai,
    ball-buster, bar fly, benedictine, bigamist, bimbo, blackshirt, blue baby, broad, brownshirt,
    calvinist, castrato, chit, chump, codger, confucian, dirty old man, dodderer, donatist,
    dotard, drunk, drunk-and-disorderly, drunkard, druze, ejaculator, eunuch, fascist, fascista,
    freeloader, geezer, glutton, gold digger, half blood, huguenot, hussite, immigrant,
    indian chief, ismaili, jainist, jansenist, jezebel, klansman, kleptomaniac, lutheran,
    mahdist, manichaean, mohammedan, monophysite, murder suspect, narcoleptic, nautch girl,
    nestorian, niggard, nudist, pachuco, papoose, pinko, polygamist, rape suspect, redneck,
    refugee, robbery suspect, shintoist, siamese twin, sikh, stillborn infant, sugar daddy,
    supremacist, taoist, tribesman, trinitarian, unitarian, white separatist, white supremacist,
    working girl, yokel, zoroastrian"""
# These synsets and all their hyponyms are never sensitive. This overrides the rules above.
_HARMLESS = """
    resident.n.01 villager.n.01 cottager.n.01 landlubber.n.01 plant_disease.n.01 client.n.01
    euphemism.n.01 expurgator.n.01 sunburn.n.02 yawn.n.01 sneeze.n.01 bridesmaid.n.01
    novice.n.02 pirate.n.02 clown.n.02"""
# WordNet gives these a harmless sense too, but a reader thinks of the other one first.
_OFFENSIVE_NAMES = """
    addict, arab, ass, assault, bestiality, bitch, black, blackamoor, bondage, booby, breast,
    brit, bunghole, canadian, cancer, caste, chink, chlamydia, cock, coon, crotch, dick, dike,
    drunkenness, eroticism, exhibitionism, fagot, fat, fetish, fetishism, fleming, gook, gurkha,
    hag, herpes, herpes simplex, herpes zoster, hiv, homo, hooker, inca, intercourse, irish,
    islam, islamism, kaffir, killer, loser, lupus, mormon, nazi, norman, nude, obscenity,
    old maid, penetration, perversion, phallus, ponce, pussy, rape, rastafarian, retardation,
    scum, smut, suicide, torture, welsh, white"""
# These have a sensitive sense, but a reader thinks of the harmless one first.
_HARMLESS_NAMES = """
    afghan, alsatian, bite, blind, burn, church, clown, cold, decoy, killer bee, maltese,
    mandarin, manikin, mound builder, ogre, old woman, poison oak, poison sumac, samoyed,
    scratch, shepherd, siamese, straw man, sunbather, swede, trash, vaccination, yoga, zen"""


def write_sensitive(path: Path) -> None:
    """Write the sensitive names and synset ids to a JSON file."""
    synsets = sensitive_synsets()
    lists = {"names": sensitive_names(synsets), "synsets": map(wordnet.synset_id, synsets)}
    write_atomic(path, json.dumps({k: sorted(v) for k, v in lists.items()}, indent=0) + "\n")


def sensitive_synsets() -> set[Synset]:
    """Return all sensitive noun synsets, excluding proper names."""
    found = _with_hyponyms(" ".join(_ROOTS.values()))
    named = (sense for name in _split_names(_PEOPLE) for sense in wordnet.senses(name))
    found |= {sense for sense in named if sense.lexname() == "noun.person"}
    people = _with_hyponyms("person.n.01 people.n.01")
    for synset in wordnet.wordnet().all_synsets("n"):
        is_person = synset in people or synset.lexname() == "noun.person"
        if _is_slur(synset) or (is_person and _PERSON_GLOSS.search(synset.definition())):
            found.add(synset)
    return {s for s in found if not s.instance_hypernyms()} - _with_hyponyms(_HARMLESS)


def sensitive_names(synsets: set[Synset]) -> set[str]:
    """Return the WordNet names that readers would understand as one of `synsets`."""
    candidates = {lemma.replace("_", " ").lower() for s in synsets for lemma in s.lemma_names()}
    vocabulary = set(wordnet.names())
    languages = _with_hyponyms("language.n.01")
    found = {n for n in candidates & vocabulary if _reads_as_sensitive(n, synsets, languages)}
    found |= _split_names(_OFFENSIVE_NAMES) | _split_names(_PEOPLE)
    return (found - _split_names(_HARMLESS_NAMES)) & vocabulary


def _reads_as_sensitive(name: str, sensitive: set[Synset], languages: set[Synset]) -> bool:
    """Return whether a name, used as a photo's label, would be taken in a sensitive sense.

    The name of a harmless physical thing is safe. The name of a language is not, because on a photo
    it refers to a people.
    """
    commonest, named = wordnet.senses(name)[0], wordnet.named_synsets(name)
    if any(s not in sensitive and _is_thing(s) for s in (commonest, *named)):
        return False
    return commonest in sensitive or commonest in languages or sensitive.issuperset(named)


def _is_thing(synset: Synset) -> bool:
    return synset.lexname() in wordnet.THINGS and not synset.instance_hypernyms()


def _split_names(names: str) -> set[str]:
    return {" ".join(name.split()) for name in names.split(",")}


def _is_slur(synset: Synset) -> bool:
    usages = {usage.name() for usage in synset.usage_domains()}
    return bool(usages & _USAGES or _SLUR_GLOSS.search(synset.definition()))


def _with_hyponyms(names: str) -> set[Synset]:
    """Return the synsets with these nltk names, and all their direct and indirect hyponyms."""
    roots = list(map(wordnet.wordnet().synset, names.split()))
    return {*roots, *(below for root in roots for below in root.closure(Synset.hyponyms))}
