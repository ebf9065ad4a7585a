"""The least that Ray Serve can serve, with no dashboard: python -m benchmarks.hello PORT."""

import sys
import threading
from contextlib import suppress

import ray
from ray import serve


@serve.deployment
def hello() -> str:
    return "Hello"


if __name__ == "__main__":
    ray.init("local", include_dashboard=False)
    serve.start(http_options={"port": int(sys.argv[1])})
    serve.run(hello.bind())
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
