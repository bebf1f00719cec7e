"""A tuning job: for each operator, propose, measure and log until its trials are spent."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from vtasim.autotune import trial
from vtasim.autotune import warm_start as earlier
from vtasim.autotune.dispatch import Dispatcher, OtherVenue
from vtasim.autotune.outcome import Outcome
from vtasim.autotune.probes import PROBE, Prober, probes_among
from vtasim.autotune.search import Search, Tuner
from vtasim.autotune.spaces import searchable
from vtasim.autotune.station import release_device
from vtasim.autotune.tuners import tuner_named
from vtasim.compiler import Operator, Schedule, Space
from vtasim.compiler.lang.fingerprint import forget_traces
from vtasim.errors import TuningError
from vtasim.estimate import Costs
from vtasim.estimate.objectives import CYCLES, ENERGY, TIE, best_of, checked_objective
from vtasim.files import PathLike, require_appendable
from vtasim.fsim import Fsim
from vtasim.isa import Config, Device, Program
from vtasim.isa.device import times_its_host
from vtasim.parallel.choice import open_runner
from vtasim.parallel.runners import Runner
from vtasim.schedules import autotvm
from vtasim.schedules.aim import Aim
from vtasim.schedules.log import LogWriter
from vtasim.schedules.lookup import MOST_RETIMED, program_of
from vtasim.schedules.offers import is_unmodelled
from vtasim.schedules.rates import rates_for
from vtasim.schedules.records import (
    BOARD,
    DOUBTED,
    WRONG,
    Record,
    is_current,
    records_of,
    schedule_of,
)
from vtasim.schedules.sifting import ruled_out
from vtasim.schedules.spending import completed, contenders, sought, spending_of
from vtasim.timing import Timing, load_timing

#: A job ends once this many trials of an operator have failed, if none has worked.
_PATIENCE = 8
#: At most one trial in so many goes to the winners of other logs.
_WARM_SHARE, _MOST_WARM = 8, 8
#: Failures that would happen again. A resumed job retries the others.
_LASTING = (None, WRONG, trial.NOT_COMPILED)


def tune(
    operators: Mapping[str, Operator],
    config: Config | None = None,
    *,
    device: Callable[[Config], Device] = Fsim,
    timing: Timing | None = None,
    objective: str = CYCLES,
    costs: Costs | None = None,
    tuner: str | type[Tuner] = "xgboost",
    trials: int | None = None,
    log: PathLike | None = None,
    warm_start: Iterable[Record] = (),
    in_use: Callable[[Timing], Mapping[Operator, Schedule]] | None = None,
    tvm_knobs: bool = False,
    seed: int = 0,
    workers: int | None = None,
    cluster: str | None = None,
    on_trial: Callable[[Outcome], object] | None = None,
    on_notice: Callable[[str], object] | None = None,
) -> list[Outcome]:
    """Find a fast schedule for each operator, or a frugal one.

    device: opens a device. Each worker calls it, so with several it must be picklable.
    timing: the model that counts fsim's cycles. By default, the one that the device states.
    objective: "cycles" or "energy", the latter at the prices of `costs`.
    trials: for each operator, counting those that `log` already holds for this objective.
    log: records are appended to it as they come.
    warm_start: records to learn from, besides the log's.
    in_use: gives the schedules that a network has without a log, as `Network.schedules` does. A
        board or edited RTL measures those first, since the log's are then judged against them.
    tvm_knobs: try only schedules that can be exported to AutoTVM.
    workers: local processes; by default one for each core. With one, trials run in this process.
    cluster: the address of a Dask scheduler, whose workers then run the trials.
    on_trial: hears of an operator's outcome as it starts and after each trial.
    on_notice: hears of each device that is passed over, and of waits for one. By default, these
        are warnings of the logger `vtasim.autotune`.
    """
    config, asked = config or Config(), None if timing is None else load_timing(timing)
    chosen = tuner_named(tuner) if isinstance(tuner, str) else tuner
    objective = checked_objective(objective)
    on_notice = on_notice or logging.getLogger("vtasim.autotune").warning
    if costs and objective != ENERGY:
        on_notice("the costs play no part in a search for cycles; the objective energy uses them")
    costs = (costs or Costs.load()) if objective == ENERGY else None
    if trials is not None and trials < 1:
        raise TuningError(f"cannot tune in {trials} trials; give at least one")
    if seed < 0:
        raise TuningError(f"the seed is {seed}; it must not be negative")
    if log is not None:
        require_appendable(log)
    forget_traces()
    for operator in dict.fromkeys(operators.values()):  # Find now what would fail in an hour.
        if tvm_knobs:
            searchable(operator, config, asked or "rtl", tvm_knobs)
        else:
            operator.default_schedule(config, rates_for(asked or "rtl"))
    with contextlib.ExitStack() as stack:
        stack.callback(release_device)  # With one worker, the trials ran in this thread.
        runner = stack.enter_context(contextlib.closing(open_runner(workers, cluster)))
        dispatcher = Dispatcher(runner, on_notice)
        venue = dispatcher.find_venue(device, asked, config)
        writer = None if log is None else stack.enter_context(LogWriter(log))
        job = _Job(
            runner, dispatcher, writer, chosen, trials, seed, tvm_knobs, list(warm_start), on_trial
        )
        job.records += writer.records if writer else []
        of_pool = [record for record in job.records if venue.pool and record.pool == venue.pool]
        begun = (record for op in operators.values() for record in records_of(of_pool, op, config))
        venue = dispatcher.resume_venue(venue, {record.objective for record in begun})
        while True:
            setup = functools.partial(
                trial.Setup, os.urandom(8).hex(), config, device, asked, venue, chosen.name, costs
            )
            setups = {name: setup(operator) for name, operator in operators.items()}
            may_differ = is_unmodelled(venue.objective.backend, venue.timing)
            used = in_use(venue.timing) if in_use and may_differ else {}
            try:
                return [_Task(job, n, one).run(used.get(one.operator)) for n, one in setups.items()]
            except OtherVenue as other:
                venue = other.venue


@dataclass
class _Job:
    runner: Runner
    dispatcher: Dispatcher
    writer: LogWriter | None
    tuner: type[Tuner]
    trials: int | None
    seed: int
    tvm_knobs: bool
    warm_start: list[Record]
    on_trial: Callable[[Outcome], object] | None
    records: list[Record] = field(default_factory=list)
    prober: Prober = field(default_factory=Prober)

    def __post_init__(self) -> None:
        # An operator that learns from the ones before it needs their spaces again.
        kept = earlier.MOST_RELATED + 1 if self.tuner.warm_starts else 0
        self.searchable = functools.lru_cache(kept)(searchable)
        self.budget = self.trials or self.tuner.usual_trials or math.inf


class _Task:
    """One operator's share of a job."""

    def __init__(self, job: _Job, name: str, setup: trial.Setup) -> None:
        self._job, self._setup = job, setup
        self._objective = ENERGY if setup.costs else CYCLES
        space = self._space_of(setup.operator, job.tvm_knobs)
        self._search = Search(space, seed=job.seed, slots=job.runner.slots)
        self._template = autotvm.template(setup.operator, setup.config) if job.tvm_knobs else None
        rates = Aim.of(setup.venue.timing, self._objective, setup.costs).rates(setup.config)
        default = setup.operator.default_schedule(setup.config, rates)
        self._default = default if self._allows(default) else self._estimated_best()
        self._outcome = outcome = Outcome(
            name, setup.operator, objective=self._objective, timing=setup.venue.timing
        )
        self._tried: set[Schedule] = set()
        #: The records that may yet turn out the best.
        self._rivals: list[Record] = []

        self._logged = records_of(job.records, setup.operator, setup.config)
        # A success of this job lifts the doubts of its own kind of device, and no others.
        objective = setup.venue.objective
        lasting = [r for r in self._logged if (r.failure, r.objective) != (DOUBTED, objective)]
        self._wrong = ruled_out(lasting, setup.operator, setup.config, setup.venue.timing)
        for record in self._logged:
            if self._resumes(record) and record.failure in _LASTING:
                schedule = schedule_of(record)
                if schedule and schedule not in self._tried and self._allows(schedule):
                    self._count(schedule, self._priced(record))
                    outcome.taken.append(record)
        self._choose()
        outcome.resumed = len(outcome.records)
        # What was tried for the other objective is known and competes, but was no search for this.
        others = sum((record.goal or CYCLES) != self._objective for record in outcome.records)
        self._wanted = others + job.budget

    def run(self, in_use: Schedule | None) -> Outcome:
        job, search, outcome = self._job, self._search, self._outcome
        self._announce()
        if in_use and in_use not in self._tried and self._allows(in_use) and self._left() > 0:
            self._measure([in_use])
        self._probe()
        self._start_from_earlier_records()
        if self._setup.venue.objective.backend != "fsim":
            search.model = self._model
        tuner = job.tuner(search) if self._left() > 0 else None
        while tuner and (most := self._left()) > 0:
            proposed = dict.fromkeys(tuner.propose(most))
            rows = [row for row in proposed if row not in search.costs][:most]
            if not rows:
                raise TuningError(f"the tuner {job.tuner.name} proposed no untried schedule")
            self._measure([search.space[row] for row in rows])
        # The default goes last, so that a tuner finds what it finds by itself.
        if self._default not in self._tried and len(outcome.records) < self._wanted:
            self._measure([self._default])
        if not outcome.best:
            raise self._nothing_works()
        return outcome

    def _space_of(self, operator: Operator, tvm_knobs: bool = False) -> Space:
        setup = self._setup
        timing = setup.venue.timing
        return self._job.searchable(operator, setup.config, timing, tvm_knobs, setup.costs)

    def _estimated_best(self) -> Schedule:
        return self._search.space[int(self._search.estimates.argmin())]

    def _program_of(self, record: Record) -> Program | None:
        return program_of(record, self._setup.operator, self._setup.config)

    def _priced(self, record: Record) -> Record:
        costs = self._setup.costs
        return completed(record, self._program_of, costs) if costs else record

    def _resumes(self, record: Record) -> bool:
        """Whether it measured what this job does. A pool may hold both fsim and tsim."""
        setup, venue = self._setup, self._setup.venue
        is_pools = venue.pool and record.pool == venue.pool
        is_alike = record.objective == venue.objective or (
            is_pools and record.objective.compares_with(venue.objective)
        )
        return bool(is_alike) and is_current(record, setup.operator, setup.config)

    def _is_outdated(self, record: Record) -> bool:
        """Whether it might have been resumed, but for a revision or for what it does not say."""
        ours, theirs = self._setup.venue.objective, record.objective
        if not theirs.board:
            theirs = theirs._replace(board=ours.board, bitstream=ours.bitstream)
        return theirs._replace(revision=ours.revision) == ours and not self._resumes(record)

    def _left(self) -> int:
        """The trials that the tuner may still choose."""
        search, reserved = self._search, self._default not in self._tried
        budget = self._wanted - len(self._outcome.records) - reserved
        return int(min(budget, len(search.space) - len(search.costs)))

    def _allows(self, schedule: Schedule) -> bool:
        return self._template is None or self._template.offers(schedule)

    def _probe(self) -> None:
        job, setup, measures = self._job, self._setup, self._setup.venue.objective
        is_board = measures.backend == BOARD and not times_its_host(measures.virtual)
        if not (is_board and job.tuner.probes and job.budget < math.inf):
            return
        done = [record for record in self._outcome.records if record.tuner == PROBE]
        job.prober.note([program for r in done if (program := self._program_of(r)) is not None])
        if (count := min(self._left(), probes_among(int(job.budget)) - len(done))) > 0:
            rows = job.prober.choose(self._search, setup.operator, setup.config, count)
            self._measure([self._search.space[row] for row in rows], PROBE)

    def _start_from_earlier_records(self) -> None:
        job, setup, outcome = self._job, self._setup, self._outcome
        if self._left() <= 0:
            outcome.why_not_taken = "the job had no trial to spare"
            return
        self._measure_again(list(filter(self._is_outdated, self._logged)), MOST_RETIMED)
        if not job.tuner.warm_starts:
            outcome.why_not_taken = f"the tuner {job.tuner.name} takes no warm start; xgboost does"
            return
        own = set(map(id, (*outcome.taken[: outcome.resumed], *outcome.records)))
        others = [record for record in (*job.warm_start, *job.records) if id(record) not in own]
        related = earlier.related(others, setup.operator, setup.config, self._space_of, setup.costs)
        self._search.related, outcome.learnt_from = list(related.values()), list(related)
        self._measure_again(others, int(min(_MOST_WARM, max(1, self._wanted // _WARM_SHARE))))
        outcome.why_not_taken = "the few trials for a warm start went to other schedules"
        if job.tvm_knobs:
            outcome.why_not_taken += ", or its own lie beyond TVM's knobs"

    def _measure_again(self, records: Sequence[Record], most: int) -> None:
        """Give trials to the best schedules of these records."""
        setup = self._setup
        promising = earlier.promising(records, setup.operator, setup.config, self._objective)
        allowed = (
            (schedule, record)
            for schedule, record in promising
            if self._allows(schedule) and math.isfinite(trial.estimate(setup, schedule))
        )
        winners = list(itertools.islice(allowed, max(0, min(most, self._left()))))
        self._outcome.taken += [record for _, record in winners]
        schedules = dict.fromkeys(schedule for schedule, _ in winners)
        self._measure([schedule for schedule in schedules if schedule not in self._tried])

    def _model(self, rows: Sequence[int]) -> list[float]:
        schedules = [self._search.space[row] for row in rows]
        estimate = functools.partial(trial.estimate, self._setup)
        found = dict(self._job.runner.each(estimate, schedules))
        return [math.inf if isinstance(c := found[s], Exception) else c for s in schedules]

    def _measure(self, schedules: Sequence[Schedule], chooser: str = "") -> None:
        job, outcome = self._job, self._outcome
        setup = replace(self._setup, tuner=chooser) if chooser else self._setup
        for schedule, record in job.dispatcher.measure(setup, schedules, self._control):
            if job.writer:
                job.writer.append(record)
            job.records.append(record)
            self._count(schedule, record)
            if setup.costs or not outcome.best or record.cost <= (1 + TIE) * outcome.best.cost:
                self._choose()
            self._announce()
            if not outcome.best and len(outcome.records) - outcome.resumed >= _PATIENCE:
                raise self._nothing_works()

    def _control(self) -> Schedule:
        """A schedule that any sound device gets right."""
        return self._outcome.schedule or self._default

    def _count(self, schedule: Schedule, record: Record) -> None:
        outcome = self._outcome
        outcome.records.append(record)
        self._tried.add(schedule)
        self._search.note(schedule, sought(record, self._objective))
        if schedule == self._default:
            outcome.default = record
        if record.failure:
            outcome.failures[record.failure] += 1
        elif schedule not in self._wrong:
            self._rivals.append(record)

    def _choose(self) -> None:
        if self._rivals:
            objective = self._objective
            self._rivals = contenders(self._rivals, self._program_of, objective, self._setup.costs)
            self._outcome.best = best_of(self._rivals, spending_of, objective)

    def _announce(self) -> None:
        outcome, search = self._outcome, self._search
        reachable = len(outcome.records) + len(search.space) - len(search.costs)
        outcome.planned = int(max(len(outcome.records), min(self._wanted, reachable)))
        if self._job.on_trial:
            self._job.on_trial(outcome)

    def _nothing_works(self) -> TuningError:
        outcome = self._outcome
        examples = {record.failure: record.message for record in outcome.records}
        causes = [f"  {n} x {cause}: {examples[cause]}" for cause, n in outcome.failures.items()]
        heading = (
            f"none of the {len(outcome.records)} trials of {outcome.name} gave a usable result"
        )
        banned = "  the log has each of them giving a wrong output elsewhere; use another --log"
        return TuningError("\n".join([f"{heading}, so the job stops:", *(causes or [banned])]))
