"""Elo ratings of attacking and defending teams, from the goals that they score and concede."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, log_expit, ndtri

OFFENSE, DEFENSE = "offense", "defense"
_ELO_PER_LOGIT = 400 / math.log(10)
_PRIOR_STD = 1000 / _ELO_PER_LOGIT  # A weak prior keeps the rating of a team that never loses finite.


class Team(NamedTuple):
    name: str
    side: str


class Result(NamedTuple):
    attack: str
    defense: str
    goals: int
    trials: int


class Rating(NamedTuple):
    """An Elo rating and its 95% interval."""

    rating: int
    rating_low: int
    rating_high: int


def fit_ratings(results: Sequence[Result], anchor: Team) -> dict[Team, Rating]:
    """Return the rating of each team that a chain of `results` connects to `anchor`, whose rating is 0.

    The model is logit P(goal) = attack − defense (Bradley and Terry, 1952). The interval is from the Hessian, scaled
    by the Pearson dispersion (Wedderburn, 1974), so it is wider when one scale does not explain the results.
    """
    results = _select_connected(results, anchor)
    if not results:
        return {}
    teams, pairs = _index_teams(results, anchor)
    goals, trials = np.array([(result.goals, result.trials) for result in results], float).T
    rows = np.arange(len(pairs)).repeat(2)
    design = sparse.csr_array((np.tile([1.0, -1.0], len(pairs)), (rows, pairs.ravel())))[:, 1:]

    def compute_loss(strengths: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ strengths
        log_likelihood = goals @ log_expit(logits) + (trials - goals) @ log_expit(-logits)
        gradient = design.T @ (trials * expit(logits) - goals) + strengths / _PRIOR_STD**2
        return strengths @ strengths / (2 * _PRIOR_STD**2) - log_likelihood, gradient

    def compute_variances(strengths: np.ndarray) -> np.ndarray:
        logits = design @ strengths
        return trials * expit(logits) * expit(-logits)

    def compute_hessian(strengths: np.ndarray, dispersion: float = 1.0) -> np.ndarray:
        weighted = design * (compute_variances(strengths) / dispersion)[:, None]
        return (design.T @ weighted).toarray() + np.eye(len(strengths)) / _PRIOR_STD**2

    strengths = minimize(compute_loss, np.zeros(len(teams) - 1), jac=True, hess=compute_hessian, method="trust-exact").x
    residuals = goals - trials * expit(design @ strengths)
    chi_squared = (residuals**2 / np.maximum(compute_variances(strengths), 1.0)).sum()
    dispersion = max(1.0, chi_squared / max(1, len(results) - len(strengths)))
    margins = ndtri(0.975) * np.sqrt(np.linalg.inv(compute_hessian(strengths, dispersion)).diagonal())
    values = np.rint(_ELO_PER_LOGIT * np.stack([strengths, strengths - margins, strengths + margins], 1)).astype(int)
    return {team: Rating(*row) for team, row in zip(teams, [[0, 0, 0], *values.tolist()], strict=True)}


def _index_teams(results: Sequence[Result], anchor: Team) -> tuple[list[Team], np.ndarray]:
    """Return the teams, with `anchor` first, and the indices [results, 2] of each result's attack and defense."""
    indices = {anchor: 0}
    pairs = [
        indices.setdefault(team, len(indices))
        for result in results
        for team in (Team(result.attack, OFFENSE), Team(result.defense, DEFENSE))
    ]
    return list(indices), np.array(pairs, int).reshape(-1, 2)


def _select_connected(results: Sequence[Result], anchor: Team) -> list[Result]:
    results = [result for result in results if result.trials]
    teams, pairs = _index_teams(results, anchor)
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(teams), len(teams)))
    labels = connected_components(graph, directed=False)[1]
    return [result for result, label in zip(results, labels[pairs[:, 0]], strict=True) if label == labels[0]]
