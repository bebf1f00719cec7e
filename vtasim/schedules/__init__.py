"""What is known about schedules: records of trials, the logs that hold them, and the best."""

from vtasim.schedules.log import read_log
from vtasim.schedules.lookup import best_schedule
from vtasim.schedules.records import Record

__all__ = ["Record", "best_schedule", "read_log"]
