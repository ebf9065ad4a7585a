"""Each mutant meets the tests and seeds that reach its line. Needs Python 3.14.

Hundreds reach most lines, and only a few are run: the quickest for each of the line's branches in
turn, so that a rare branch is not passed over.
"""

import argparse
import io
import multiprocessing
import os
import pickle
import re
import signal
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from tests.mutation.mutants import mutants_of
from tests.simulation.__main__ import attempt

SOURCES = ["rayagent/execution/supervisor.py", "rayagent/core/rules", "rayagent/placement"]
TESTS = ["tests/rules", "tests/turns", "tests/placement", "tests/simulation"]
NOT_THESE = "not test_seeds and not test_broken_variants"
_SPINS_AFTER, _HANGS_AFTER = 10, 60
"""Seconds of CPU, and of the clock. A busy machine must not make a mutant look caught."""


class Run:
    """A pytest plugin. All that runs a check is forked, so each starts from the same state."""

    def __init__(self, options):
        self._options = options
        roots = map(Path, options.sources)
        self._files = [each for root in roots for each in sorted(root.rglob("*.py")) or [root]]

    def pytest_runtestloop(self, session):
        self._checks = {item.nodeid: partial(_passes, item) for item in session.items}
        for seed in range(self._options.seeds):
            features = ["placement"] if seed % 4 == 0 else None
            self._checks[f"seed {seed}"] = partial(_seed_passes, seed, features)
        self._seconds, self._reaching = _in_a_fork(self._measure)
        mutants = [mutant for file in self._files for mutant in mutants_of(file)]
        verdicts = Counter()
        for mutant in filter(self._is_wanted, mutants):
            verdict = _in_a_fork(partial(self._judge, mutant)) or "caught"  # Or it hung.
            verdicts[verdict] += 1
            if verdict != "caught":
                print(f"{verdict}: {mutant}", flush=True)
        print(f"{verdicts.total():,} mutants: {dict(verdicts)}")
        return True

    def _is_wanted(self, mutant):
        listed = re.compile(rf"{re.escape(mutant.path)}:\d+: {re.escape(mutant.change)}$", re.M)
        earlier = self._options.again
        return self._options.only in str(mutant) and (not earlier or listed.search(earlier))

    def _measure(self):
        """The CPU time of each check, and for each line, which reach it and take each branch."""
        seconds, reaching, watch = {}, defaultdict(dict), sys.monitoring
        files = {str(each.absolute()): str(each) for each in self._files}

        def on_line(code, line):
            if code.co_filename in files:
                reaching[files[code.co_filename], line].setdefault(None, []).append(name)
            return watch.DISABLE

        def on_branch(code, source, destination):
            if code.co_filename in files:
                line = next(line for start, end, line in code.co_lines() if start <= source < end)
                branches = reaching[files[code.co_filename], line]
                branches.setdefault((source, destination), []).append(name)
            return watch.DISABLE

        watch.use_tool_id(watch.COVERAGE_ID, "mutation")
        watch.register_callback(watch.COVERAGE_ID, watch.events.LINE, on_line)
        left, right = watch.events.BRANCH_LEFT, watch.events.BRANCH_RIGHT
        for event in (left, right):
            watch.register_callback(watch.COVERAGE_ID, event, on_branch)
        watch.set_events(watch.COVERAGE_ID, watch.events.LINE | left | right)
        for name, check in self._checks.items():
            watch.restart_events()
            began = time.process_time()
            assert check(), f"{name} fails on the unchanged source."
            seconds[name] = time.process_time() - began
        return seconds, dict(reaching)

    def _judge(self, mutant):
        groups = sorted(self._reaching.get(mutant[:2], {}).values(), key=len)
        quickest = (sorted(each, key=self._seconds.get) for each in groups)
        names = list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*quickest)))))
        if not names:
            return "not reached"
        try:
            mutant.apply()
        except ValueError:
            return "not applied"
        sys.stdout = sys.stderr = io.StringIO()  # What a failing check prints.
        # Those on virtual time come first, since they find a hang without waiting for it.
        names.sort(key=lambda name: name.startswith("tests/turns"))
        for name in _within(self._options.budget, names, self._seconds):
            signal.setitimer(signal.ITIMER_PROF, _SPINS_AFTER + 5 * self._seconds[name])
            signal.alarm(_HANGS_AFTER)
            if not self._checks[name]():
                return "caught"
        return "survived"


def _within(budget, names, seconds):
    """The seeds and each folder of tests have a budget of their own."""
    spent = Counter()
    for name in names:
        group = name.partition("/test_")[0].partition(" ")[0]
        if spent[group] < budget:
            spent[group] += seconds[name]
            yield name


def _passes(item):
    return not any(report.failed for report in runtestprotocol(item, log=False))


def _seed_passes(seed, features):
    return not attempt(seed, features)[1]


def _in_a_fork(function):
    """Its result, or None if the process dies."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            writer.send_bytes(pickle.dumps(function()))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)
    writer.close()
    try:
        return pickle.loads(reader.recv_bytes())
    except EOFError:
        return None
    finally:
        reader.close()
        os.waitpid(child, 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutation", description=__doc__)
    parser.add_argument("sources", nargs="*", default=SOURCES, help="files or folders to change")
    parser.add_argument("--seeds", type=int, default=600, help="how many to choose among")
    parser.add_argument("--budget", type=float, default=2, help="CPU seconds for a kind of check")
    parser.add_argument("--only", default="", help="the mutants with this in their description")
    parser.add_argument(
        "--again",
        type=lambda path: Path(path).read_text(),
        metavar="FILE",
        help="only the mutants that an earlier run listed in this output",
    )
    parser.add_argument("--tests", nargs="+", default=TESTS, help="those that run without Ray")
    options = parser.parse_args()
    arguments = ["-q", "-p", "no:timeout", "--capture=no", "-k", NOT_THESE, *options.tests]
    arguments += ["--ignore-glob", "*llama*"]
    return pytest.main(arguments, plugins=[Run(options)])


if __name__ == "__main__":
    sys.exit(main())
