"""A cell's best trials so far."""

from collections.abc import Sequence

from sweeper.search.evidence import Evidence, merits, undefined_values


class Front:
    """The best trials: those that fewer than `places` others equal or beat on every objective.

    With one place that is the Pareto front. With one objective it is the best `places` trials.
    A trial with more complete seeds always beats one with fewer, so that none wins by losing its bad seeds.
    Likewise, a trial wins if its objective is undefined on fewer tasks. In a tie, the earlier trial wins.
    """

    def __init__(self, objectives: Sequence[str], places: int = 1) -> None:
        self._objectives, self._places = objectives, places
        self._standings: dict[int, tuple[tuple[int, int], tuple[float, ...]]] = {}

    def offer(self, trial: int, seeds: int, evidence: Sequence[Evidence]) -> list[int]:
        """Enters a trial with `seeds` complete seeds. Returns the trials that drop out, maybe itself."""
        completeness = seeds, -undefined_values(evidence, self._objectives)
        self._standings[trial] = completeness, merits(evidence, self._objectives)
        if not seeds or self._is_out(trial):
            losers = [trial]
        else:
            losers = [other for other in self._standings if self._beats(trial, other) and self._is_out(other)]
        for loser in losers:
            del self._standings[loser]
        return losers

    def trials(self) -> list[int]:
        """Returns the trials on the front, the best by the first objective first."""
        return sorted(sorted(self._standings), key=self._standings.__getitem__, reverse=True)

    def _is_out(self, trial: int) -> bool:
        return sum(self._beats(other, trial) for other in self._standings) >= self._places

    def _beats(self, trial: int, other: int) -> bool:
        (complete, ours), (other_complete, theirs) = self._standings[trial], self._standings[other]
        if complete != other_complete:
            return complete > other_complete
        return trial < other if ours == theirs else all(a >= b for a, b in zip(ours, theirs, strict=True))
