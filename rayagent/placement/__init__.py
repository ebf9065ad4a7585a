"""Which process each session lives in, and how the others find it. Nothing here imports Ray.

All of it is soft state. The journal alone decides who owns a session, so a wrong placement costs
time, and never a promise.
"""
