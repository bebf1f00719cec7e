"""A command's runs of a model, each compared with the float model if there is one."""

from collections.abc import Sequence

from vtasim.data.signature import Feed
from vtasim.graph.accuracy.measuring import Accuracy
from vtasim.graph.accuracy.validity import LOST
from vtasim.graph.errors import AccuracyError
from vtasim.graph.model import AccuracyMeter, CompiledModel
from vtasim.graph.runtime.report import Inference
from vtasim.graph.runtime.session import Session


class MeasuredRuns:
    """With `force`, none is refused."""

    def __init__(self, model: CompiledModel, session: Session, force: bool) -> None:
        self._session, self._force = session, force
        self._meter = AccuracyMeter(model) if model.has_floats else None

    def run(self, feed: Feed, sources: Sequence[str]) -> Inference:
        """`sources` are the files or rows that the feed came from."""
        try:
            return self._run(feed)
        except AccuracyError as error:
            ends = dict.fromkeys((sources[0], sources[-1]))
            raise AccuracyError(f"{' to '.join(ends)}: {error}") from None

    def _run(self, feed: Feed) -> Inference:
        if not self._meter:
            return self._session.run(feed, check=False if self._force else None)
        inference = self._session.run(feed, check=False)
        if self._meter.add(feed, inference) > LOST and not self._force:
            # The session knows what counts as lost for this model, and what to say of it.
            self._session.run(feed, check=True, seed=inference.seed)
        return inference

    def accuracy(self) -> Accuracy | None:
        return self._meter.accuracy() if self._meter else None
