"""Running the float graph on the samples, to see the values that each tensor takes."""

from dataclasses import replace

from vtasim.graph.quantise.calibration import Calibration
from vtasim.graph.quantise.job import Job


def calibrate(job: Job) -> Job:
    blank = Calibration(job.graph, job.keeps_first)
    seen = blank.assume() if job.feeds is None else blank.observe(job.feeds, job.workers)
    return replace(job, calibration=seen.uncentred() if job.is_gradient else seen)
