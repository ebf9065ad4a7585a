"""What a bucket's lifecycle rules must, and must not, do to a store."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from rayagent.storage.layout import CLAIMS, INDEX, MARKERS, SESSIONS, TENANTS

Rule = Mapping[str, Any]
Verdict = Literal["ok", "warning", "failed"]


def judge(prefix: str, is_versioned: bool, rules: Sequence[Rule]) -> Iterator[tuple[Verdict, str]]:
    """`prefix` is the store's, and the rules are as S3 gives them."""
    active = [each for each in rules if each.get("Status") == "Enabled" and _is_by_prefix(each)]
    kept = [prefix + each for each in (SESSIONS, TENANTS, CLAIMS, MARKERS, INDEX)]
    for rule in active:
        reaches = any(e.startswith(_prefix(rule)) or _prefix(rule).startswith(e) for e in kept)
        if reaches and {"Days", "Date"} & rule.get("Expiration", {}).keys():
            yield (
                "failed",
                f"The lifecycle rule {rule.get('ID', '')!r} expires objects that must stay, so "
                "sessions would be damaged and payments could be repeated. Remove it, and set "
                "`retention`.",
            )
    if not is_versioned:
        return
    over_markers = [each for each in active if (prefix + MARKERS).startswith(_prefix(each))]
    if any("NoncurrentVersionExpiration" in each for each in over_markers) and any(
        each.get("Expiration", {}).get("ExpiredObjectDeleteMarker") for each in over_markers
    ):
        yield "ok", "It is versioned, and a lifecycle rule clears old versions away."
    else:
        yield (
            "warning",
            "It is versioned, so removed markers pile up and slow the sweep, and erased sessions "
            f"stay as old versions. Add a lifecycle rule for the prefix {prefix!r} with "
            "NoncurrentVersionExpiration and ExpiredObjectDeleteMarker.",
        )


def _prefix(rule: Rule) -> str:
    return str(rule.get("Prefix") or rule.get("Filter", {}).get("Prefix", ""))


def _is_by_prefix(rule: Rule) -> bool:
    """One that also goes by tags or sizes is taken to be meant for something else."""
    return set(rule.get("Filter", {})) <= {"Prefix"}
