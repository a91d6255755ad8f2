"""The discovery metrics, against hand-computed values and nltk."""

import copy
import math
from collections import defaultdict

import pytest
import torch
from nltk.corpus.reader.wordnet import WordNetCorpusReader
from torchmetrics import MetricCollection

from lightning_app.metrics.clustering import ClusteringAccuracy
from lightning_app.metrics.discovery import score_discovery
from lightning_app.metrics.semantic import (
    NameIoU,
    SemanticAccuracy,
    SoftSemanticAccuracy,
    name_similarity,
)
from lightning_app.taxonomy import wordnet
from tests.support.tiny_models import letter_tokenizer, save


def test_sacc_ignores_case_and_separators_but_rejects_synonyms():
    metric = SemanticAccuracy()
    metric.update(["Shih-Tzu", "hot_dog"], ["shih tzu", "hot dog"])
    metric.update(["couch", "cat"], ["sofa", "dog"])
    assert metric.compute() == 0.5


def test_soft_sacc_by_hand():
    assert name_similarity("dog", "cat") == pytest.approx(2.0281 / math.log(38), abs=1e-4)
    assert name_similarity("Dog", "dog") == pytest.approx(1)
    assert math.isnan(name_similarity("dog", "Green Kingfisher"))


def test_a_collection_keeps_sacc_and_soft_sacc_apart_after_a_batch_without_mistakes():
    metrics = MetricCollection([SemanticAccuracy(), SoftSemanticAccuracy()])
    metrics.update(["dog"], ["dog"])
    metrics.update(["dog"], ["cat"])
    soft = (1 + name_similarity("dog", "cat")) / 2
    assert [value.item() for value in metrics.compute().values()] == pytest.approx([0.5, soft])


def test_soft_sacc_equals_nltks_over_the_closest_senses():
    reader = wordnet.wordnet()
    reader._max_depth["n", False] = 19  # nltk takes 17 s to compute this
    for one, other in [("crane", "heron"), ("crane", "derrick"), ("tank", "paris")]:
        pairs = [(a, b) for a in wordnet.named_synsets(one) for b in wordnet.named_synsets(other)]
        expected = max(a.lch_similarity(b) for a, b in pairs) / math.log(38)
        assert name_similarity(one, other) == pytest.approx(expected)


def test_acc_matches_clusters_to_classes_one_to_one():
    metric = ClusteringAccuracy(3, 2)
    metric.update(torch.tensor([0, 0, 0]), torch.tensor([1, 1, 0]))
    metric.update(torch.tensor([1, 2, 2]), torch.tensor([1, 0, 0]))
    assert metric.compute() == pytest.approx(4 / 6)


def test_acc_refuses_indices_out_of_range_and_takes_small_integer_types():
    for clusters, classes in ([0, 0], [1, 2]), ([-1, 0], [0, 1]):
        with pytest.raises(ValueError, match="from 0 to 1"):
            ClusteringAccuracy(2, 2).update(torch.tensor(clusters), torch.tensor(classes))
    labels = torch.arange(100, dtype=torch.uint8)
    assert ClusteringAccuracy(100, 100)(labels, labels) == 1


def test_iou_of_name_sets():
    metric = NameIoU(["a", "b", "c", "d", "unused"])
    metric.update(["a", "A", "b"], ["b", "c", "c"])
    metric.update(["c"], ["d"])
    assert metric.compute() == 0.5


def test_all_old_and_new_share_one_matching():
    # The cluster "cat" is matched to the new class, so the old class gets no cluster.
    figures = score_discovery(["cat"] * 5, ["cat", "cat", "dog", "dog", "dog"], old=["Cat"])
    assert [figures[f"ACC{group}"] for group in ("", " Old", " New")] == pytest.approx([0.6, 0, 1])
    assert [figures[f"sACC{group}"] for group in ("", " Old", " New")] == [0.4, 1, 0]
    assert figures["IoU"] == 0.5


def test_soft_sacc_scores_the_default_methods_plain_names_and_phrases():
    names = ["trash can", "dog on a beach", "door handle", "rough collie"]
    scores = score_discovery(names, ["ashcan", "dog", "handle", "collie"])
    assert (scores["sACC"], scores["Soft-sACC"]) == (0, 1)


def test_soft_sacc_is_none_outside_wordnet():
    assert score_discovery(["dog", "dog"], ["dog", "Green Kingfisher"])["Soft-sACC"] is None


def test_the_lemma_index_is_the_one_that_nltk_parses():
    reader = wordnet.wordnet()
    parsed = copy.copy(reader)
    parsed._lemma_pos_offset_map = defaultdict(dict)
    WordNetCorpusReader._load_lemma_pos_offset_map(parsed)
    assert dict(reader._lemma_pos_offset_map) == parsed._lemma_pos_offset_map
    assert reader.synsets("no such word") == []


def test_semantic_similarity_is_the_cosine_of_mean_token_embeddings(tmp_path, monkeypatch):
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model, tokenizer = (
        BertModel(BertConfig(vocab_size=40, num_hidden_layers=1, **sizes)),
        letter_tokenizer(),
    )
    monkeypatch.setenv("IMAGETAXA_SENTENCE_MODEL", save(tmp_path, model, tokenizer))
    ox, cat = (
        model.eval()(**tokenizer(name, return_tensors="pt")).last_hidden_state.mean(1).detach()
        for name in ("ox", "tabby cat")
    )
    cosine = float(torch.cosine_similarity(ox, cat))
    figures = score_discovery(["Ox", "ox"], ["ox", "tabby_cat"], old=["ox"])
    found = [figures[f"Similarity{group}"] for group in ("", " Old", " New")]
    assert cosine < 0.99 and found == pytest.approx([(1 + cosine) / 2, 1, cosine], abs=1e-5)


def test_semantic_similarity_is_absent_without_its_model(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("IMAGETAXA_SENTENCE_MODEL", str(tmp_path))
    figures = score_discovery(["ox"], ["ox"])
    assert (figures["Similarity"], figures["sACC"]) == (None, 1)
    assert "The semantic similarity is absent" in caplog.text
