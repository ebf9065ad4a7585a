"""What concerns all of a deployment's sessions: finding them, quotas, retention and the webhook.

One `Fleet` lives beside the sweep, in the directory or in a local runtime.
"""
