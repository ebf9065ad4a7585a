# From the root of the checkout:
#
#     docker build --file deploy/Dockerfile --tag rayagent:0.2.0 .
FROM rayproject/ray:2.61.0-py311

WORKDIR /home/ray/app

# pip compiles bytecode as it installs. Without that, every Ray worker starts seconds later.
COPY --chown=ray pyproject.toml constraints.txt README.md LICENSE /tmp/source/
COPY --chown=ray rayagent /tmp/source/rayagent
RUN pip install --no-cache-dir --constraint /tmp/source/constraints.txt \
    '/tmp/source[code,data,mcp,obstore,shell,vertex]'

COPY --chown=ray actors actors

# Keeps Ray from ending the workers that the next burst of calls would have to start again.
ENV RAY_idle_worker_killing_time_threshold_ms=60000
# Nothing in a replica blocks, so Serve need not hand each request between threads.
ENV RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD=0 RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP=0
