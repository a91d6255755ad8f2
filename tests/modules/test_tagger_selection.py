"""`fit` keeps its best model, and learns from a few examples."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning import Callback

from lightning_app.modules.tagger_validation import TaggingScore
from lightning_app.tagging.few_shot import Prototypes

COLOURS = {"1": "red", "2": "blue", "Rex": "green"}


class SpoilThirdEpoch(Callback):
    def on_train_batch_start(self, trainer, module, *_):
        if trainer.current_epoch == 2:
            module.tagger.calibration.data[0] = -10  # All images then get the same scores.


@pytest.fixture
def fit(imagetaxa, picture, tiny_siglip):
    for folder, numbers in {"photos": range(5), "new": range(5, 7)}.items():
        for name, colour in COLOURS.items():
            Path(folder, name).mkdir(parents=True)
            for number in numbers:
                Path(folder, name, f"{number}.png").write_bytes(picture(colour, number))
    settings = [f"--model.vision_language={tiny_siglip}", "--data.images=photos"]
    settings += ["--trainer.devices=1", "--trainer.logger=false", "--trainer.max_epochs=1"]
    return lambda *more: imagetaxa("fit", "--config=hitag.yaml", *settings, *more)


def tags_of_new_images(checkpoint="last", **options):
    from lightning_app import tag

    tags = tag("new", checkpoint=checkpoint, **options).tags
    return sorted((key.split("/")[0], name) for key, name in zip(tags.key, tags.name, strict=True))


def stored(run="runs/hitag"):
    return torch.load(Path(run, "last.ckpt"), "cpu", weights_only=True)


def test_class_folders_with_meaningless_names_teach_the_tagger(fit, imagetaxa, capsys):
    fit()
    printed = capsys.readouterr().err
    assert "on 15 images" in printed and "the class means: F1 100.0, mAP 100.0" in printed
    assert "Keeping the class means." in printed
    imagetaxa("tag", "new", "--checkpoint=last")
    for line in map(json.loads, Path("runs/tag/tags.jsonl").read_text().splitlines()):
        assert [tag["name"] for tag in line["tags"]] == [line["key"].split("/")[0]]
    assert tags_of_new_images(tree=["rex"]) == [("Rex", "rex")] * 2


def test_test_also_scores_the_trained_model_if_the_class_means_were_kept(fit, imagetaxa, capsys):
    def metrics(run):
        imagetaxa("test", f"--ckpt_path={run}/last.ckpt", "--data.images=new")
        return json.loads(Path(run, "test/metrics.json").read_text())

    fit("--out=kept")
    fit("--out=latest", "--model.keep_best=false")
    both = metrics("kept")
    assert re.search("Scoring the class means.*trained hyperbolic model", capsys.readouterr().err)
    trained = {f"trained/{name}": value for name, value in metrics("latest").items()}
    assert len(trained) == 5 and trained.items() <= both.items()
    assert both["Jaccard"] == 1 > both["trained/Jaccard"]


def test_a_labels_file_with_one_name_replaces_the_folders_names(fit, imagetaxa):
    Path("labels.csv").write_text("key,name\n" + "".join(f"2/{n}.png,part 7\n" for n in range(3)))
    fit("--data.labels=labels.csv")
    assert tags_of_new_images() == [("2", "part 7")] * 2
    Path("other").mkdir()
    Path("new/2").rename("other/part 7")
    imagetaxa("test", "--data.images=other")  # The fit's labels file is not for these images.
    assert json.loads(Path("runs/hitag/test/metrics.json").read_text())["mAP"] == 1


def test_a_tilde_in_the_labels_path_is_the_home_folder(fit, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("labels.csv").write_text("key,name\n2/0.png,part 7\n")
    fit("--data.labels=~/labels.csv")
    assert [tag["name"] for tag in stored()["tree"]["tags"]] == ["part 7"]


def test_a_fit_that_only_does_harm_gives_the_starting_model(fit, tiny_siglip, capsys):
    from lightning_app import tag

    # The untrained tagger is perfect on the held-out images, and training contradicts them.
    options = {"tree": ["Rex"], "threshold": 0}
    untrained = tag("new", vision_language=tiny_siglip, **options).tags
    favourite = untrained.sort_values("score").key.iloc[-1]
    shutil.copytree("new", "val", ignore=lambda folder, _: ["Rex"] * (folder == "new"))
    Path("val", favourite).unlink(missing_ok=True)
    Path("val/Rex").mkdir()
    shutil.copy(Path("new", favourite), "val/Rex")
    other = "1" if favourite.startswith("Rex") else "Rex"
    rows = [f"{it}/{n}.png,{'Rex' if it == other else 'no'}" for it in COLOURS for n in range(5)]
    Path("labels.csv").write_text("\n".join(rows))
    Path("tree.txt").write_text("Rex")
    data = ["--data.labels=labels.csv", "--data.val_images=val", "--data.batch_size=2"]
    data += ["--model.class_means=false"]
    fit(*data, "--model.tree=tree.txt", "--model.learning_rate=0.05", "--model.warmup_steps=1")
    assert "Keeping the starting model" in capsys.readouterr().err
    assert tag("new", checkpoint="last", **options).tags.equals(untrained)


def test_the_best_epoch_is_kept_and_a_resumed_fit_goes_on_from_the_latest(fit):
    common = ["--data.val_images=new", "--model.class_means=false", "--data.batch_size=3"]
    common += ["--model.learning_rate=0.02", "--model.warmup_steps=1", "--trainer.max_epochs=4"]
    common += [f"--trainer.callbacks+={__name__}.SpoilThirdEpoch"]
    fit(*common, "--out=whole")
    fit(*common, "--trainer.max_steps=17")
    fit(*common, "--ckpt_path=runs/hitag/last.ckpt")
    whole, resumed = stored("whole"), stored()
    assert whole["best"] == resumed["best"] and whole["best"]["name"] == "epoch 2"
    for name in ("state_dict", "latest_state_dict"):
        torch.testing.assert_close(resumed[name], whole[name], rtol=0, atol=0)
    gains = (whole[name]["tagger.calibration"][0] for name in ("state_dict", "latest_state_dict"))
    assert next(gains) > -1 and next(gains) < -9


def test_a_fit_resumed_with_other_held_out_images_scores_its_models_again(fit, capsys):
    fit("--data.val_images=new", "--trainer.max_epochs=1")
    assert "On 6 held-out images" in capsys.readouterr().err
    shutil.copytree("new", "fewer", ignore=shutil.ignore_patterns("2"))
    fit("--data.val_images=fewer", "--trainer.max_epochs=2", "--ckpt_path=runs/hitag/last.ckpt")
    assert "On 4 held-out images" in capsys.readouterr().err
    assert tags_of_new_images() == [(name, name) for name in sorted(COLOURS) for _ in range(2)]


class ScoreEverythingLow(Callback):
    def on_train_batch_start(self, trainer, module, *_):
        module.tagger.calibration.data[1] = -2  # The ranking stays, and no tag reaches 0.5.


def test_an_epoch_that_ranks_perfectly_but_tags_badly_is_not_kept(fit, capsys):
    spoil = f"--trainer.callbacks+={__name__}.ScoreEverythingLow"
    training = ["--model.learning_rate=0.02", "--model.warmup_steps=1", "--data.batch_size=3"]
    fit("--data.val_images=new", "--trainer.max_epochs=2", *training, spoil)
    assert re.search(r"epoch \d: F1 0.0, mAP 100.0", capsys.readouterr().err)
    assert tags_of_new_images() == [(name, name) for name in sorted(COLOURS) for _ in range(2)]


def test_better_tags_outweigh_a_better_ranking():
    true = torch.tensor([[True], [True], [False], [False]])
    ranks_well = TaggingScore.of(torch.tensor([[0.6], [0.4], [0.3], [0.1]]), true, 0.5)
    tags_well = TaggingScore.of(torch.tensor([[0.9], [0.6], [0.7], [0.1]]), true, 0.5)
    assert [*ranks_well, *tags_well] == pytest.approx([2 / 3, 1, 4 / 5, 5 / 6])
    assert tags_well.mean > ranks_well.mean


def test_a_small_cone_head_trains_and_its_checkpoint_loads(fit):
    head = ["--model.head=cone", "--model.dimensions=8", "--model.partial_labels=true"]
    fit(*head, "--model.keep_best=false")
    assert stored()["state_dict"]["tagger.tag_offset"].shape == (3, 8)
    assert len(tags_of_new_images(threshold=0)) == 6 * 3
    with pytest.raises(SystemExit, match="no cones"):
        fit(*head, "--model.geometry=euclidean")


def clusters(classes, count, generator):
    """Return noisy copies of some of the first axes, all shifted one way, and their tags."""
    labels = torch.tensor(classes).repeat(count)
    noise = torch.randn(len(labels), 64, generator=generator)
    noise[:, -1] *= 12  # a direction that says nothing about the class
    return F.one_hot(labels, 64) + 0.1 * noise + 0.3, F.one_hot(labels, 8).bool()


def test_class_means_ignore_noise_and_reject_strangers():
    generator = torch.Generator().manual_seed(0)
    embeddings, true = clusters([0, 1, 3, 4], 5, generator)
    prototypes, validated = Prototypes.fit(embeddings, true, 0.0 * true, embeddings[:0])
    assert prototypes.tags.tolist() == [0, 1, 3, 4]
    assert torch.equal(validated.argmax(1), torch.arange(4).repeat(5))
    new, true = clusters([0, 1, 3, 4, 7], 20, generator)
    assert ((prototypes(new, 0.0 * true) > 0.5) == true[:, prototypes.tags]).all(1).sum() >= 95


def test_untrained_scores_decide_between_tags_whose_examples_look_alike():
    generator = torch.Generator().manual_seed(0)
    embeddings, true = clusters([0, 0, 1], 10, generator)[0], clusters([0, 2, 1], 10, generator)[1]
    prototypes = Prototypes.fit(embeddings[:15], true[:15], 0.9 * true[:15], embeddings[:0])[0]
    best = prototypes(embeddings[15:], 0.9 * true[15:]).argmax(1)
    assert best.tolist() == [0, 2, 1] * 5


def test_a_lone_example_is_learned_but_not_validated():
    generator = torch.Generator().manual_seed(0)
    embeddings, true = (it[:5] for it in clusters([0, 1, 2], 2, generator))
    prototypes, validated = Prototypes.fit(embeddings, true, 0.0 * true, embeddings[:0])
    assert validated.isnan().any(1).tolist() == [False, False, True, False, False]
    assert prototypes(embeddings, 0.0 * true).argmax(1).tolist() == [0, 1, 2, 0, 1]
