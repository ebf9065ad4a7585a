"""Where things are kept. No text of a caller's reaches a key except through `folder_name`."""

import re
from hashlib import sha256

from rayagent.core.commands import Address

TENANTS = "tenants/"
SESSIONS = "sessions/"
CLAIMS = "claims/"
REQUESTS = "requests/"
MARKERS = "markers/"
LEASES = "leases/"
INDEX = "index/rows/"
INDEX_PROGRESS = "index/progress"
WEBHOOKS = "webhooks/"


def folder_name(name: str) -> str:
    """Distinct for distinct names, even on a file system that folds case or Unicode."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
        return name
    hint = re.sub(r"[^a-z0-9]+", "-", name.lower())[:24]
    return f"{hint}={sha256(name.encode()).hexdigest()[:32]}"


def tenant_prefix(tenant: str) -> str:
    """All that is a tenant's lies under this, but for its markers."""
    return f"{TENANTS}{folder_name(tenant)}/" if tenant else ""


def agent_prefix(agent: str, tenant: str = "") -> str:
    return f"{tenant_prefix(tenant)}{SESSIONS}{folder_name(agent)}/"


def session_prefix(address: Address) -> str:
    return f"{agent_prefix(address.agent, address.tenant)}{folder_name(address.session)}/"


def entry_name(entry: int) -> str:
    """In hundreds, so that a folder store lists a journal's tail without reading its head."""
    return f"{entry // 100:010d}/{entry % 100:02d}.json"


def entry_number(key: str) -> int | None:
    match = re.search(r"/([0-9]{10})/([0-9]{2})\.json$", key)
    return int(match[1] + match[2]) if match else None
