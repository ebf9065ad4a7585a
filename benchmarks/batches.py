"""Whether a batch's memory grows with its rows."""

import asyncio
import resource
import sys
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

from benchmarks.peers.common import setting
from benchmarks.peers.on_rayagent import agent
from benchmarks.scenarios import Result
from rayagent import Runtime

_FEW, _SAMPLES = 250, 4
_PADDING = " Take your time." * 100


async def batch_memory() -> Result:
    """The peak of one process that reads a CSV, runs and scores its rows, and exports them."""
    result = Result()
    for name, rows in {"few": _FEW, "tenfold": 10 * _FEW}.items():
        code = f"import asyncio, {__name__} as batches; asyncio.run(batches.print_peak({rows}))"
        child = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=PIPE)
        result[f"{name}_mb"] = float((await child.communicate())[0])
    return result


async def print_peak(rows: int) -> None:
    with TemporaryDirectory() as folder:
        file = Path(folder, "rows.csv")
        with file.open("w") as lines:
            lines.write("input\n")
            lines.writelines(f"What is 1 + {each}?{_PADDING}\n" for each in range(rows))
        async with Runtime(agent, store=f"{setting('STORE')}/{rows}", local=True) as runtime:
            batch = runtime.map(agent, file, name="rows", samples=_SAMPLES, score=lambda _: 1)
            scored = 0.0
            async for result in batch:
                scored += result.score or 0
            exported = 0
            async for _ in runtime.export("rows"):
                exported += 1
    if not scored == exported == rows * _SAMPLES:
        raise RuntimeError(f"of {rows * _SAMPLES} samples, {scored} scored and {exported} exported")
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
