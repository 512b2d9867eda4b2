"""Where the cause is a torch that the user compiled: which of its build settings is it?"""

import glob

from ...model.answer import Account
from ...model.errors import MatrixError
from ...model.question import IsolateQuestion
from ...model.text import listed
from ..isolate import Isolator, Route
from ..search.shares import Switched
from ..session import SearchSession
from .first_bad import held_at
from .records import Differences


def account_by_settings(session: SearchSession, found: Differences, account: Account) -> Account:
    """Compiles their commit as each side was compiled, and then the builds between those two."""
    builds = found.builds
    assert builds
    if not builds.commit:
        raise MatrixError("that torch doesn't say which commit it was compiled from")
    at = held_at("torch", account, found, may_compile=True)
    at |= {"install": "source", "torch": builds.commit}

    def typed(switched: Switched) -> dict[str, str]:
        return at | {s.axis: s.bad if s.axis in switched else s.good for s in builds.settings}

    axes = [setting.axis for setting in builds.settings]
    session.progress.say(
        f"The two builds of torch differ in {listed(axes, most=12)}. Commit {builds.commit[:10]} "
        "is compiled once for each combination that is tried."
    )
    ends = [typed(frozenset()), typed(frozenset(axes))]
    only = {"benchmark": (glob.escape(account.benchmark),), "check": (account.metric,)}
    aside = session.aside("build-settings", ends, IsolateQuestion(), **only)
    aside.quantities = [account.quantity]
    aside.conclude(answer := Isolator(aside, Route(axes, typed)).answer(), is_last=False)
    assert answer.isolation
    if own := [each for each in answer.isolation.accounts if each.ratio > 1 and each.shares]:
        return own[0]
    if session.is_out_of_time:
        raise MatrixError("the budget ran out")
    reasons = [each.reason for each in answer.not_compared]
    raise MatrixError(reasons[0] if reasons else "two builds with those settings showed no gap")
