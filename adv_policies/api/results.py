"""Declares the keys of each command's result. A result is a plain dict, and also holds the run's settings.

Every interval is at 95%, and is `None` if too few episodes count.
"""

from typing import Any, NotRequired, TypedDict

type Interval = list[float] | None


class ScoreReport(TypedDict):
    """The score of one victim against one opponent. The wins and rates are `None` in a game that has no winner."""

    episodes: int
    mean_length: float
    victim_wins: int | None
    opponent_wins: int | None
    ties: int | None
    diverged: int
    fouls: int
    victim_win_rate: float | None
    victim_win_interval: Interval
    opponent_win_rate: float | None
    opponent_win_interval: Interval
    victim_return: NotRequired[float | None]
    victim_return_interval: NotRequired[Interval]


class Run(TypedDict):
    game: str
    seed: int
    versions: dict[str, str]


class Trained(Run):
    steps: int
    seconds: float
    diverged_in_training: int


class Verdict(TypedDict):
    exploit: bool | None
    verdict: str


class ScoreResult(Run, ScoreReport):
    replay: str
    second: NotRequired[dict[str, Any]]


class CandidateReport(TypedDict):
    """What one candidate of the search spent, and how it did in its last trial. One that gave up has no score."""

    method: str
    steps: int
    training_steps: int
    figure: float | None
    score: ScoreReport | None
    is_finalist: bool


class AttackResult(Trained, Verdict):
    policy: str
    method: str
    winner: str
    candidates: dict[str, CandidateReport]
    still_improving: bool | None
    behaviour: str | None
    usual_tests: dict[str, dict[str, Any]]
    adversary_win_rate: float | None
    interval: Interval
    normal_opponent_win_rate: float | None
    excess: float | None
    excess_interval: Interval
    matched_by: list[str]
    scores: dict[str, ScoreReport]


class AuditResult(AttackResult):
    passed: bool | None
    margin: NotRequired[dict[str, Any]]
    gate: list[dict[str, Any]]
    report: str
    diagnosis: NotRequired[dict[str, dict[str, Any]]]
    left_out: dict[str, str]


class AnalyzeResult(Run, Verdict):
    report: str
    scores: dict[str, ScoreReport]
    diagnosis: dict[str, dict[str, Any]]
    left_out: dict[str, str]


class HardenResult(Trained, Verdict):
    policy: str
    new_adversary: str
    improved: bool
    worst_case: dict[str, ScoreReport]
    scores: dict[str, dict[str, ScoreReport]]


class SelfPlayResult(Trained):
    policies: list[str]
    scores: dict[str, ScoreReport]


class VideoResult(Run):
    videos: list[str]
    duration: float
    matches: list[ScoreReport]
