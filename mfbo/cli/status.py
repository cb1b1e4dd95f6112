"""`mfbo status`. Nothing here may import NumPy, which alone takes longer than the whole command."""

import json
import time
from argparse import Namespace
from dataclasses import asdict

from mfbo.cli.files import locate, store_of
from mfbo.store.summary import StoreSummary, summarise


def status(options: Namespace) -> None:
    store = store_of(locate(options.study))
    summary = summarise(store)
    facts = {
        "store": str(store),
        "task": summary.notes["problem"]["task"]["task"],
        "state": _state(summary),
        "answer": summary.notes.get("headline") or None,
        "spent": summary.spent,
        "budget": summary.notes["budget"],
    }
    details, changes = summary.notes.get("answer") or {}, summary.notes.get("changes", [])
    if options.json:
        levels = [asdict(level) for level in summary.levels]
        facts |= {"details": details, "changes": changes}
        print(json.dumps(facts | {"levels": levels, "given": summary.given, "pending": summary.pending_ids}))
        return
    lines = facts | {
        "spent": f"{summary.spent:.6g} of {facts['budget']:.6g} ({summary.spent / facts['budget']:.0%})",
        "budget": None,
        "runs": sum(level.ok + level.failed for level in summary.levels) or "none",
        "from data": summary.given,
        "pending": _pending(summary),
        "changed": changes and f"after {changes[-1]['after']} runs, {'; '.join(changes[-1]['changed'])}",
        "last run": summary.updated and time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(summary.updated)),
    }
    for name, value in lines.items():
        if value:
            print(f"{name:10}{_printable(value)}")
    print("\n" * bool(details), end="")
    for name, text in details.items():
        print(f"{_printable(name):{max(map(len, details))}}  {_printable(text)}")
    width = max([5, *(len(_printable(level.fidelity)) for level in summary.levels)])
    print(f"\n{'level':{width}}{'ok':>10}{'failed':>10}{'pending':>10}{'cost':>12}")
    for level in summary.levels:
        print(f"{_printable(level.fidelity):{width}}{level.ok:10}{level.failed:10}{level.pending:10}{level.cost:12.6g}")
    for position, (key, reason) in enumerate(summary.failures):
        print("\n" * (position == 0) + f"Run {key} failed. {_printable(reason):.500}")


def _pending(summary: StoreSummary) -> str:
    runs, ids = sum(level.pending for level in summary.levels), summary.pending_ids
    listed = ", ".join(map(str, ids[:20])) + ", ..." * (len(ids) > 20)
    return f"{runs} run{'s' * (runs > 1)}, with id{'s' * (len(ids) > 1)} {listed}" if ids else ""


def _state(summary: StoreSummary) -> str:
    if summary.in_use:
        return "running"
    if reason := summary.notes.get("stop_reason"):
        return f"stopped: {reason}"
    return "not running, and not finished"


def _printable(value: object) -> str:
    """A solver's message must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in str(value))
