"""The driver's side of one busy worker, under any executor."""

from collections.abc import Iterable

from sweeper.executors.job import Job
from sweeper.scheduling.messages import Logged, Message, Printed, Raised, Segment, is_last
from sweeper.scheduling.workforce import Workforce


class Assignment:
    """A worker's packs, from its first segment until it has none left."""

    def __init__(self, job: Job, first: Segment) -> None:
        self._job, self._scheduler = job, job.scheduler
        self.packs = [first.pack.id]  # the packs that have yet to send their last report

    def receive(self, messages: Iterable[Message]) -> None:
        for pack, content in messages:
            if isinstance(content, Logged):
                self._job.logged(content.line)
            elif isinstance(content, Printed):
                # A thread of the user's may print after its pack has ended.
                for owner in [pack] if pack in self.packs else self.packs[:1]:
                    self._job.printed(owner, content.text)
            else:
                if is_last(content):
                    self._end(self.packs if isinstance(content, Raised) and content.breaks_worker else [pack])
                self._scheduler.report(pack, content)

    def more(self, workforce: Workforce, workers: int) -> list[Segment]:
        """Returns further segments for this worker. The sweep's packs are spread over `workers` workers."""
        segments = self._scheduler.segments_beside(self.packs[0], workforce, workers) if self.packs else []
        self.packs += [segment.pack.id for segment in segments]
        return segments

    def worker_ended(self, in_turn: int | None, last_output: str = "", where: str = "") -> None:
        """Reports that the worker died or hung. `in_turn` is the pack that it was training."""
        if not self.packs:
            return
        suspect = in_turn if in_turn in self.packs else self.packs[0]
        self._job.printed(suspect, last_output)
        self._end(self.packs)
        self._scheduler.worker_ended(suspect, where)

    def _end(self, packs: list[int]) -> None:
        for pack in packs:
            self._job.printed(pack, "")
        self.packs = [pack for pack in self.packs if pack not in packs]
