"""Measure rayagent and its peers, printing each figure's median, least and most as JSON.

Each run gets a fresh mock model, store and worker. Linux only, with postgres and minio on PATH.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks import servers
from benchmarks.scenarios import ON_A_SLOW_MODEL, SCENARIOS, Result

LIMIT_S = 900

PEERS = {
    "bare": ("bare", servers.no_store),
    "dbos": ("on_dbos", servers.postgres),
    "langgraph": ("on_langgraph", servers.postgres),
    "rayagent": ("on_rayagent", servers.folder),
}
VARIANTS = (
    "rayagent takes +dense, +minio, +obstore, +http, +haproxy and +write, and in a flood "
    "+unlimited and +replicas. langgraph takes +delta."
)
RIVALS = ["dbos", "langgraph"]
OURS = ["rayagent", "rayagent+http", "rayagent+minio", "rayagent+http+minio+write"]
PLAN = {
    "users": ["rayagent+http", OURS[-1]],
    "throughput": [*RIVALS, *OURS, "rayagent+http+haproxy", "rayagent+minio+obstore"],
    "fanout": [*RIVALS, OURS[0], OURS[-1]],
    "awake": [*RIVALS, OURS[0], OURS[-1]],
    "latency": [*RIVALS, OURS[0], OURS[-1]],
    "long": ["dbos", "langgraph+delta", OURS[0]],
    "slow_store": ["rayagent+minio"],
}
PLAN |= dict.fromkeys(("fanout5000", "burst", "ready", "first_token"), OURS[:1])
PLAN |= dict.fromkeys(("wake", "wake_long", "commit", "recovery"), OURS[:1])
PLAN |= dict.fromkeys(("listing", "batch_flood", "shell", "console", "batch_memory"), OURS[:1])
PLAN["flood"] = ["rayagent+unlimited", "rayagent", "rayagent+replicas"]
MODEL_DELAYS = dict.fromkeys((*ON_A_SLOW_MODEL, "flood", "batch_flood"), (1, 0.05)) | {
    "slow_store": (0.2, 0),
    "first_token": (0.05, 0.005),
}


def pss_mb(process: servers.Process | None) -> float:
    """Proportional set size of a process tree, which counts shared pages once."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(process.pid) if process else None
        for member in [root, *root.children(recursive=True)] if root else []:
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total / 1e6


def measure(peer: str, scenario: str) -> Result:
    name, *variants = peer.split("+")
    module, open_store = PEERS[name]
    with (
        tempfile.TemporaryDirectory() as scratch,
        servers.model(*MODEL_DELAYS.get(scenario, ())) as model_url,
        (servers.minio if "minio" in variants else open_store)(Path(scratch)) as store,
    ):
        result_file = Path(scratch, "result.json")
        env = os.environ | store.env | {f"BENCH_{variant.upper()}": "1" for variant in variants}
        env |= {"BENCH_MODEL_URL": model_url, "RAY_ADDRESS": "local"}
        env |= {"BENCH_LARGE_RESULTS": "1"} if scenario in ("long", "commit") else {}
        env |= {"RAYAGENT_S3_CLIENT": "obstore"} if "obstore" in variants else {}
        env |= {"RAY_SERVE_ENABLE_HA_PROXY": "1"} if "haproxy" in variants else {}
        program = (
            ("benchmarks.scenarios", module) if scenario in SCENARIOS else ("benchmarks.probes",)
        )
        with servers.child(
            sys.executable, "-m", *program, scenario, result_file, env=env
        ) as worker:
            peak, give_up_at = 0.0, time.monotonic() + LIMIT_S
            while worker.poll() is None and time.monotonic() < give_up_at:
                if scenario.startswith("fanout"):
                    peak = max(peak, pss_mb(worker) + pss_mb(store.process))
                time.sleep(1)
        result: Result = json.loads(result_file.read_text())
        result |= store.sizes() if scenario == "long" else {}
        return result | ({"peak_mb": peak} if peak else {})


def compare(scenario: str, peers: list[str], runs: int) -> None:
    """The peers take turns, so that the machine's drift falls on all of them."""
    results: dict[str, list[Result]] = {peer: [] for peer in peers}
    for peer in peers * runs:
        try:
            results[peer].append(measure(peer, scenario))
        except OSError as error:
            print(json.dumps({"scenario": scenario, "peer": peer, "error": str(error)}), flush=True)
    for peer, measured in results.items():
        row: dict[str, object] = {"scenario": scenario, "peer": peer, "runs": len(measured)}
        for name in measured[0] if measured else ():
            values = [each[name] for each in measured]
            row[name] = [round(each(values), 2) for each in (median, min, max)]
        print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=PLAN, default=list(PLAN))
    parser.add_argument("--peers", nargs="+", help=f"{', '.join(PEERS)}. {VARIANTS}")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for scenario in args.scenarios:
        peers = args.peers or PLAN[scenario]
        able = [each for each in peers if scenario in SCENARIOS or each.startswith("rayagent")]
        compare(scenario, able, args.runs)


main()
