"""Where iterations run. These names are all that an outside backend needs."""

from parloop.backends.contract import Backend, Session, Work
from parloop.core.messages import Chunk, Event, Fatal, Lost, Output, Report

__all__ = ["Backend", "Chunk", "Event", "Fatal", "Lost", "Output", "Report", "Session", "Work"]
