"""The methods on synthetic embeddings, where the right answer is known."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage, to_tree

from lightning_app.discovery import space
from lightning_app.discovery.describe import describe
from lightning_app.discovery.hierarchy import Hierarchy
from lightning_app.discovery.method import find_method, solve
from lightning_app.discovery.methods import paper
from lightning_app.discovery.objective import best_cut, category_cost
from lightning_app.discovery.options import Options, PaperOptions
from lightning_app.discovery.paper.contrastive import contrastive_loss, gcd_losses
from lightning_app.discovery.paper.estimate import estimate_k
from lightning_app.discovery.problem import Lexicon, build_problem
from lightning_app.discovery.senses import choose_senses
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy.words.vocabulary import Candidate
from lightning_app.vectors.kmeans import UNLABELLED
from tests.support.problems import DEVICES, numbered_images, run, synthetic_problem


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("known", [0, 3])
@pytest.mark.parametrize("method", ["default", "paper", "zero-shot"])
def test_every_method_names_clear_classes(method, known, device):
    problem, truth = synthetic_problem([20] * 6, known, device=device)
    assert run(problem, method, 6, top_m=1).equal(truth)
    assert (run(problem, method, 6) == truth).float().mean() > 0.8


@pytest.mark.parametrize("clustering", ["k-means", "ss-k-means", "css-k-means"])
def test_each_clustering_keeps_the_labelled_classes_first(clustering):
    problem, truth = synthetic_problem([20] * 6, known=3)
    clusters = paper.initial_clusters(problem, 6, 0, PaperOptions(clustering=clustering))
    assert clusters[:60].equal(truth[:60])
    assert clusters[60:].unique(return_counts=True)[1].tolist() == [20] * 3


def test_voting_by_hand():
    # Name 7 wins in both clusters. The second has a good alternative, so the first gets it.
    clusters = torch.tensor([0, 0, 0, 1, 1, 1])
    votes = torch.tensor([[7, 1], [7, 2], [7, 3], [7, 5], [7, 5], [7, 4]])
    assert paper.vote(clusters, votes, 2, 0, linear_assignment=True).tolist() == [5, 7]
    assert paper.vote(clusters, votes, 2, 0, linear_assignment=False).tolist() == [7]


def test_votes_count_as_a_share_of_their_cluster():
    clusters = torch.tensor([0, 1, 1, 1, 1, 1])
    votes = torch.tensor([[7], [7], [7], [7], [5], [5]])  # 1 + 2/5 beats 3/5 alone
    assert paper.vote(clusters, votes, 2, 0, True).tolist() == [5, 7]


def test_a_cluster_never_gets_a_name_without_a_vote():
    assert paper.vote(torch.tensor([0, 1]), torch.tensor([[7], [7]]), 2, 0, True).tolist() == [7]


def test_labels_are_always_chosen_and_votes_for_them_are_ignored():
    clusters, votes = torch.tensor([0, 1, 1, 1]), torch.tensor([[9], [0], [0], [4]])
    assert paper.vote(clusters, votes, 2, 1, True).tolist() == [0, 4]


def test_a_cycle_ends_the_iteration(monkeypatch):
    elected = iter(map(torch.tensor, [[0, 1], [0, 2], [0, 1], [3, 4]]))
    monkeypatch.setattr(paper, "vote", lambda *_: next(elected))
    problem, _ = synthetic_problem([5, 5])
    assert paper.discover(problem, 2, 0, PaperOptions()).names.tolist() == [0, 1]


def test_k_is_estimated_from_labels():
    problem, _ = synthetic_problem([20] * 12, known=6)
    assert 11 <= estimate_k(problem.features[:], problem.labels, 0) <= 14


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sizes", [[15] * 20, [80, 50, 30, 20, 12, 8], [250] * 3])
def test_k_is_found_for_many_classes_long_tails_and_large_classes(sizes, device):
    problem, truth = synthetic_problem(sizes, device=device)
    assert run(problem).equal(truth)


def test_granularity_changes_the_number_of_categories():
    problem, _ = synthetic_problem([15] * 12)
    counts = [len(run(problem, granularity=g).unique()) for g in ("coarse", "normal", "fine")]
    assert counts[0] < counts[1] == 12 < counts[2]


@pytest.mark.parametrize("granularity", ["coarse", "normal", "fine"])
def test_classes_that_match_only_the_same_name_become_one_category(granularity):
    problem, _ = synthetic_problem([15] * 6)
    problem = replace(problem, lexicon=replace(problem.lexicon, is_users=True))
    problem.embeddings.raw.copy_(
        F.normalize(problem.embeddings[:] + 3 * problem.lexicon.vectors[40])
    )
    assert run(problem, granularity=granularity).unique().tolist() == [40]


def test_k_is_found_when_nearly_every_image_is_labelled():
    problem, truth = synthetic_problem([20, 20])
    problem.labels[2:] = truth[2:]
    assert run(problem).equal(truth)


def test_a_large_collection_is_clustered_from_a_sample(monkeypatch):
    monkeypatch.setattr(space, "_SAMPLE_SIZE", 100)
    problem, truth = synthetic_problem([2, 200, 200, 200], known=1)
    assert run(problem).equal(truth)


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize("noise", [0, 0.6])
@pytest.mark.parametrize("sizes", [[1], [2], [1, 1], [3, 1, 1], [7]])
def test_tiny_and_identical_collections_get_an_answer(method, noise, sizes):
    for known in (0, 1):
        problem, truth = synthetic_problem(sizes, known, noise=noise)
        assert run(problem, method, top_m=1)[0] == 0
        assert len(run(problem, method, k=problem.most_categories)) == len(truth)
        found = solve(problem, find_method(method), Options(None, "normal", 0))
        described = describe(problem, found, images_of(problem), Tuning()).labels
        assert all(0 <= category.confidence <= 1 for category in described)


def test_a_label_without_a_word_is_no_label():
    def encoder(texts):
        return torch.eye(len(texts), 2)

    encoder.device = torch.device("cpu")
    images = numbered_images(torch.ones(4, 2), torch.ones(4, 2))
    problem = build_problem(images, ["-", "oak", "_", None], [Candidate("elm")], encoder)
    assert problem.labels.tolist() == [UNLABELLED, 0, UNLABELLED, UNLABELLED]
    assert problem.lexicon.names == ["oak", "elm"]


def images_of(problem):
    return numbered_images(problem.embeddings.raw, problem.features.raw)


def test_an_outlier_is_flagged_and_a_close_runner_up_lowers_confidence():
    problem, _ = synthetic_problem([21, 20, 19, 1])
    names = problem.lexicon.vectors
    names[50] = F.normalize(names[0] + 0.01 * names[50], dim=0)
    found = solve(problem, find_method("paper"), Options(3, "normal", 0, PaperOptions(top_m=1)))
    findings = describe(problem, found, images_of(problem), Tuning())
    assert findings.outliers.nonzero()[0].tolist() == [60]
    by_name = {category.name: category for category in findings.labels}
    contested = by_name.get("name 0") or by_name["name 50"]
    assert {contested.name, contested.runners_up[0]} == {"name 0", "name 50"}
    assert contested.confidence < 0.7 < 0.9 < by_name["name 1"].confidence


@pytest.mark.parametrize(("word", "sense"), [("bird", "n02012849"), ("lifts", "n03126707")])
def test_the_images_choose_the_sense(word, sense):
    def encode(texts):
        return torch.tensor([[float(word in text), 0] for text in texts])

    lexicon = Lexicon([Candidate("crane")], torch.eye(1, 2), encode)
    [found] = choose_senses(lexicon, [0], torch.eye(1, 2), Tuning())
    assert f"n{found.offset():08d}" == sense


@pytest.mark.parametrize(("name", "sense"), [("car", "car.n.01"), ("frog", "frog.n.01")])
def test_a_rare_sense_needs_a_clear_lead(name, sense):
    def encode(texts):
        return torch.tensor([[0.02 * ("ride up" in text or "French" in text), 0] for text in texts])

    lexicon = Lexicon([Candidate(name)], torch.eye(1, 2), encode, sensitive=False)
    assert choose_senses(lexicon, [0], torch.eye(1, 2), Tuning())[0].name() == sense


@pytest.mark.parametrize("seed", range(5))
def test_the_best_cut_equals_a_search_of_all_cuts(seed):
    generator, tuning = torch.Generator().manual_seed(seed), Tuning(cost_per_image=0)
    points = F.normalize(torch.randn(12, 3, generator=generator))
    scores = 0.05 * torch.randn(12, 4, generator=generator)

    def objective(clusters):
        names = sum(scores[rows].sum(0).max() for rows in clusters)
        centres = sum(points[rows].sum(0).norm() for rows in clusters)
        return centres + tuning.name_weight * names - len(clusters) * category_cost(12, 1, tuning)

    def cuts(node):
        yield [node.pre_order()]
        if not node.is_leaf():
            yield from (left + right for left in cuts(node.left) for right in cuts(node.right))

    expected = max(cuts(to_tree(linkage(points, "ward"))), key=objective)
    found = best_cut(Hierarchy(points, torch.full((12,), UNLABELLED)), points, scores, tuning)
    clusters = [(found == cluster).nonzero()[:, 0].tolist() for cluster in found.unique()]
    assert sorted(clusters) == sorted(map(sorted, expected))


@pytest.mark.parametrize("seed", range(3))
def test_cuts_equal_scipys_and_respect_labels(seed):
    points = torch.randn(40, 3, generator=torch.Generator().manual_seed(seed))
    labels = torch.full((40,), UNLABELLED)
    expected = torch.tensor(fcluster(linkage(points, "ward"), 5, "maxclust"))
    found = Hierarchy(points, labels).cut(5)
    assert (found[:, None] == found).equal(expected[:, None] == expected)
    labels[:9] = torch.arange(9) % 3
    for k in (3, 10, 34):
        found = Hierarchy(points, labels).cut(k)
        assert found[:9].equal(labels[:9])
        assert found.unique().tolist() == list(range(k))


def test_the_contrastive_loss_equals_a_loop():
    vectors = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    groups, similar = (
        [0, 0, 0, 1, 1, 0],
        (F.normalize(vectors) @ F.normalize(vectors).T / 0.5).exp(),
    )
    losses = []
    for i in range(6):
        others = [j for j in range(6) if j != i]
        shares = [
            similar[i, j] / similar[i, others].sum() for j in others if groups[j] == groups[i]
        ]
        losses.append(-torch.stack(shares).log().mean())
    torch.testing.assert_close(
        contrastive_loss(vectors, torch.tensor(groups), 0.5), torch.stack(losses).mean()
    )


def test_a_batch_without_labels_has_no_supervised_loss():
    views = torch.randn(3, 2, 4, requires_grad=True)
    info_nce, sup_con = gcd_losses(views, torch.full((3,), UNLABELLED))
    (info_nce + sup_con).backward()
    assert sup_con == 0 < info_nce
    assert views.grad.isfinite().all()
