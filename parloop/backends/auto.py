"""The default: a fork where that is known to be safe, and otherwise the implicit cluster."""

import sys

from parloop.backends.contract import Backend, Session, Work
from parloop.backends.fork import ForkSession, UnsafeToFork


class Auto(Backend):
    name = "auto"
    can_kill = True
    may_fork = sys.platform == "linux"

    def start(self, work: Work, workers: int) -> Session:
        try:
            session: Session = ForkSession(work, workers, is_cautious=True)
            session.reason = "every thread in this process is known to survive a fork"
            return session
        except UnsafeToFork as refusal:
            reason = refusal.reason
        from parloop.backends.cluster import IMPLICIT

        try:
            session = IMPLICIT.start(work, workers)
        except Exception as error:
            error.add_note(f"Workers could not be forked, and so need copies: {reason}.")
            raise
        session.reason = reason
        return session
