"""Proposing the tags that a user made on the images that are like their examples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array, hstack

from lightning_app.results.applying import apply_decisions
from lightning_app.results.decisions import Decision
from lightning_app.results.run import Run
from lightning_app.tagging.few_shot import propose_tag

_MAX_SCORE = 0.99  # Only what the user decided scores 1.


def with_proposals(found: Run, decisions: Sequence[Decision], threshold: float) -> Run:
    """Add the user's tags that the tree lacks, with scores for the undecided images.

    `found` must have embeddings. Scores below the `threshold` are dropped.
    """
    assert found.embeddings is not None
    decided, tree_size = apply_decisions(found, decisions), len(found.labels)
    rows_of = defaultdict(list)  # by verdict and path
    for row, key in enumerate(found.keys):
        for decision in decided.decisions.get(key, ()):
            rows_of[decision.verdict, decision.path].append(row)
    proposed = np.zeros((len(found.keys), len(decided.labels) - tree_size), np.float32)
    for tag, label in enumerate(decided.labels[tree_size:], tree_size):
        if not (present := rows_of["present", label.path]):
            continue
        lineage = [tag]
        while lineage[-1] >= tree_size:
            lineage.append(decided.parents[lineage[-1]])
        *new_tags, anchor = lineage  # The anchor is its nearest ancestor in the tree, or -1.
        absent = torch.tensor(rows_of["absent", label.path], dtype=torch.long)
        has_anchor = torch.from_numpy(_scores_for(decided, anchor) > 0)
        scores = propose_tag(found.embeddings, torch.tensor(present), absent, has_anchor).numpy()
        scores = np.minimum(scores, _scores_for(found, anchor))  # never above its parent
        scores[present] = 0  # Their decisions give them the tag, so that an undo takes it away.
        for column in np.array(new_tags) - tree_size:
            proposed[:, column] = np.maximum(proposed[:, column], scores.clip(max=_MAX_SCORE))
    kept = csr_array(proposed * (proposed >= threshold))
    return replace(found, labels=decided.labels, scores=hstack([found.scores, kept], format="csr"))


def _scores_for(run: Run, tag: int) -> np.ndarray:
    """Return the images' scores [N] for one tag. The root, -1, scores 1."""
    return run.scores[:, [tag]].toarray()[:, 0] if tag >= 0 else np.ones(len(run.keys))
