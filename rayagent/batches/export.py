"""A batch's completed rollouts as training data."""

import asyncio
import json
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from rayagent.batches import input_formats
from rayagent.batches.disk_dict import DiskDict
from rayagent.batches.rows import group_of
from rayagent.core.api.schemas import SessionStatus
from rayagent.core.api.trajectories import Trajectory
from rayagent.errors import ConfigError, Conflict, InvalidInput, NotFound
from rayagent.handles import Session

if TYPE_CHECKING:
    from ray.data import Dataset

Format = Literal["chat", "tokens"]
Record = dict[str, Any]

_READ_AT_ONCE, _IN_A_TABLE = 16, 256


class Export:
    """Iterate over it for its records, or write it to a file, or make a Ray Dataset of it."""

    def __init__(
        self,
        batch: str,
        format: Format,
        statuses: Callable[[], AsyncIterator[SessionStatus]],
        session: Callable[[SessionStatus], Session],
    ) -> None:
        if format not in get_args(Format):
            raise InvalidInput("format is 'chat' or 'tokens'.")
        self._batch, self._format = batch, format
        self._statuses, self._session = statuses, session
        self.left_out = Counter[str]()
        """Once it has been read: how many rollouts were left out, by what they were."""
        self.scorers = Counter[str | None]()
        """And how many of the others each scorer has scored. None is for those with no score."""

    async def __aiter__(self) -> AsyncIterator[Record]:
        self.left_out.clear()
        self.scorers.clear()
        records = _chat if self._format == "chat" else _tokens
        async for statuses in self._completed():
            read = await asyncio.gather(*(self._session(each).trajectory() for each in statuses))
            for status, trajectory in zip(statuses, read, strict=True):
                row = trajectory.row
                self.scorers[row.scorer if row and row.score is not None else None] += 1
                for record in records(status, trajectory):
                    yield record

    async def write(self, path: str | os.PathLike[str]) -> int:
        """As Parquet if the name ends in .parquet, and else as JSON Lines. Returns the count."""
        draft, count = Path(f"{os.fspath(path)}.new"), 0
        try:
            if Path(path).suffix.lower() == ".parquet":
                with input_formats.pyarrow().parquet.ParquetWriter(draft, self._schema()) as writer:
                    async for table in self._tables():
                        writer.write_table(table)
                        count += len(table)
            else:
                with draft.open("w", encoding="utf-8") as file:
                    async for record in self:
                        print(json.dumps(record), file=file)
                        count += 1
            draft.replace(path)
        except OSError as error:
            raise ConfigError(f"{path} cannot be written: {error.strerror or error}.") from None
        finally:
            draft.unlink(missing_ok=True)
        return count

    async def dataset(self) -> "Dataset":
        """Its blocks are in Ray's object store, with the columns of the Parquet file."""
        empty = self._schema().empty_table()
        import ray.data

        blocks: Any = [ray.put(table) async for table in self._tables()]
        return ray.data.from_arrow_refs(blocks or [ray.put(empty)])

    async def _completed(self) -> AsyncIterator[list[SessionStatus]]:
        some: list[SessionStatus] = []
        newest = await self._newest_groups()
        async for status in self._statuses():
            last, row = status.last_turn, status.row
            if (
                row
                and row.has_own_id
                and _group_in(newest, row.id) not in ("", group_of(status.id))
            ):
                self.left_out["replaced"] += 1
            elif status.status == "idle" and last and last.status != "completed":
                self.left_out[last.status] += 1
            elif (
                status.status != "idle" or status.background or not last or (row and row.turns_left)
            ):
                self.left_out["unfinished"] += 1
            elif len(some := [*some, status]) == _READ_AT_ONCE:
                yield some
                some = []
        yield some

    async def _newest_groups(self) -> DiskDict:
        """A row that is edited runs in new sessions, and its old ones stay in the batch."""
        newest, agents = DiskDict(), set[str]()
        async for status in self._statuses():
            agents.add(status.agent)
            if (row := status.row) and row.has_own_id and status.created_at:
                began = f"{status.created_at.timestamp():020.3f} {group_of(status.id)}"
                newest[row.id] = max(began, newest.get(row.id) or "")
        if not agents:
            raise NotFound(
                f"There is no batch {self._batch!r}. Each result names its own. One that release "
                "0.1.0 ran can only be exported as transcripts, without --batch."
            )
        if len(agents) > 1:
            raise Conflict(
                f"Each of the agents {', '.join(sorted(agents))} has a batch {self._batch!r}. Name "
                "one, with --agent or agent=."
            )
        return newest

    async def _tables(self) -> AsyncIterator[Any]:
        table, schema, some = input_formats.pyarrow().Table, self._schema(), []
        async for record in self:
            some.append(_for_a_table(record))
            if len(some) == _IN_A_TABLE:
                yield table.from_pylist(some, schema)
                some = []
        if some:
            yield table.from_pylist(some, schema)

    def _schema(self) -> Any:
        arrow = input_formats.pyarrow()
        text, whole, real, many = arrow.string(), arrow.int64(), arrow.float64(), arrow.list_
        labels = "batch", "id", "group", "session", "metadata", "scorer", "score_error"
        columns = dict.fromkeys(labels, text)
        if self._format == "tokens":
            own = dict.fromkeys(("prompt_ids", "response_ids", "loss_mask"), many(arrow.int32()))
            own |= dict.fromkeys(("segment", "segments", "steps"), whole)
            own |= dict.fromkeys(("segment_reason", "finish"), text)
            own |= dict.fromkeys(("models", "versions"), many(text))
            own |= {"logprobs": many(real), "reward": real}
        else:
            function = arrow.struct({"name": text, "arguments": text})
            call = arrow.struct({"id": text, "type": text, "function": function})
            message = dict.fromkeys(("role", "content", "reasoning_content", "tool_call_id"), text)
            message |= {"tool_calls": many(call), "attachments": many(text)}
            own = {"messages": many(arrow.struct(message)), "tools": text, "score": real}
        return arrow.schema(own | columns | {"sample": whole})


def _group_in(newest: DiskDict, id: str) -> str:
    return (newest.get(id) or "").partition(" ")[2]


def _labels(status: SessionStatus, trajectory: Trajectory) -> Record:
    row, group = trajectory.row, group_of(status.id)
    return {
        "batch": status.id.rpartition("-")[0],
        "id": row.id if row else group,
        "group": group,
        "sample": row.sample if row else 0,
        "session": status.id,
        "metadata": status.metadata,
        "scorer": row and row.scorer,
        "score_error": row and row.score_error and row.score_error.code,
    }


def _chat(status: SessionStatus, trajectory: Trajectory) -> Iterator[Record]:
    tools = {"tools": trajectory.tools} if trajectory.tools else {}
    score = trajectory.row and trajectory.row.score
    yield {"messages": trajectory.messages, **tools, "score": score, **_labels(status, trajectory)}


def _tokens(status: SessionStatus, trajectory: Trajectory) -> Iterator[Record]:
    if unrecorded := [each for each in trajectory.steps if each.segment is None]:
        raise Conflict(
            f"The session {status.id!r} has a reply of {unrecorded[0].model!r} with no token ids. "
            "Give each of the agent's models record_tokens=True, and run a new batch.",
            code="missing_tokens",
        )
    for index, segment in enumerate(trajectory.segments):
        steps = [each for each in trajectory.steps if each.segment == index]
        yield {
            **segment.model_dump(exclude={"reason"}),
            "reward": trajectory.row and trajectory.row.score,
            "segment": index,
            "segments": len(trajectory.segments),
            "segment_reason": segment.reason,
            "steps": len(steps),
            "finish": "length" if steps[-1].finish == "length" else "stop",
            "models": [each.model for each in steps],
            "versions": [each.version for each in steps],
            **_labels(status, trajectory),
        }


def _for_a_table(record: Record) -> Record:
    """A column has one type, so what differs in shape from row to row becomes JSON text."""
    as_text = {name: json.dumps(record[name]) for name in ("metadata", "tools") if name in record}
    messages = list(map(_with_plain_content, record.get("messages", ())))
    return record | as_text | {"messages": messages}


def _with_plain_content(message: Record) -> Record:
    if not isinstance(parts := message["content"], list):
        return message
    text = "\n".join(each["text"] for each in parts if each["type"] == "text")
    others = (each[each["type"]] for each in parts if each["type"] != "text")
    attachments = [each.get("url") or each["file_data"] for each in others]
    return message | {"content": text, "attachments": attachments}
