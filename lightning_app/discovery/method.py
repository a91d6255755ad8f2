"""The interface of a discovery method, and how one is found and run."""

import pkgutil
from abc import ABC, abstractmethod
from typing import ClassVar

import torch

from lightning_app.discovery import methods
from lightning_app.discovery.options import Options
from lightning_app.discovery.priors import fit_priors
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.tuning import Tuning
from lightning_app.errors import InputError


class Method(ABC):
    """Sorts embedded images into categories, and picks each category's name from a vocabulary.

    Subclass it and implement `discover`. Senses, confidence, outliers, the output files and the
    metrics are computed from its result.

    Attributes:
        clusters: Whether the method clusters. If not, `k` has no effect, the self-supervised model
            is not run, and `problem.features` equals `problem.embeddings`.
    """

    clusters: ClassVar[bool] = True
    # These are internal to the built-in methods.
    plain_names: ClassVar[bool] = False  # Use `default_candidates`, and not WordNet's names.
    true_names: ClassVar[bool] = False  # Use the images' true labels as the vocabulary.
    tuning = Tuning(rerank=0)  # for the priors, the confidence and the runners-up

    @abstractmethod
    def discover(self, problem: Problem, options: Options) -> Discovery:
        """Find and name the categories.

        Args:
            problem: The embeddings, any labels and the vocabulary. At least one image is
                unlabelled.
            options: The user's settings. If `k` is given, it is feasible for this problem.

        Returns:
            The categories' names and each image's category. For each labelled class c, category c
            must have the name at index c, and must hold that class's labelled images.
        """


def find_method(method: str | Method) -> Method:
    """Return the method for a built-in name or a class path. An instance is returned unchanged."""
    if isinstance(method, Method):
        return method
    names = [module.name.replace("_", "-") for module in pkgutil.iter_modules(methods.__path__)]
    path = str(method)
    if path in names:
        path = f"{methods.__name__}.{path.replace('-', '_')}.{path.title().replace('-', '')}"
    elif "." not in path:
        raise InputError(
            f"There is no method {method!r}: choose from {', '.join(names)}, or give a class path."
        )
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the method {path} ({error}): check its spelling, and that its folder "
            "is on PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Method)) or found.__abstractmethods__:
        raise InputError(f"{path} must be a subclass of Method that implements `discover`.")
    return found()


def solve(problem: Problem, method: Method, options: Options) -> Discovery:
    """Check that `options.k` is feasible, and run the method. Labelled images keep their labels."""
    fit_priors(problem, method.tuning, options.seed)
    if not problem.unlabelled.any():
        names = problem.labels.unique()
        return Discovery(names, problem.labels, torch.ones_like(problem.labels, dtype=torch.float))
    if method.clusters and (k := options.k) is not None:
        require_names(len(set(problem.lexicon.names)), k)
        known, unlabelled = problem.known, int(problem.unlabelled.sum())
        if not known <= k <= problem.most_categories:
            raise InputError(
                f"{known:,} labelled classes and {unlabelled:,} unlabelled images cannot make "
                f"{k:,} categories: choose a k from {known:,} to {problem.most_categories:,}."
            )
    found = method.discover(problem, options)
    # A user's method may return its result on the CPU, although the problem is on a GPU.
    names, assignments = found.names.to(problem.labels), found.assignments.to(problem.labels)
    return found._replace(names=names, assignments=assignments)


def require_names(names: int, k: int) -> None:
    """Raise `InputError` if there are fewer names than categories."""
    if k > names:
        raise InputError(
            f"{names:,} names are too few for {k:,} categories: lower k, or add to the vocabulary."
        )
