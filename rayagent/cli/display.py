"""A turn as it happens: its text on standard output, and all else on standard error."""

from rayagent.cli.terminal import as_json, err, note, one_line
from rayagent.core.api import events
from rayagent.core.api.schemas import TurnState
from rayagent.core.text import inert

_OUTCOMES = {
    "ok": ("✓", "dim"),
    "error": ("✗", "red"),
    "denied": ("✗", "yellow"),
    "cancelled": ("✗", "yellow"),
    "unknown": ("?", "bold yellow"),
}


class Display:
    def __init__(self) -> None:
        self._standing = ""
        """The text of the attempts that are over, less what was discarded."""
        self._streamed = ""
        self._line_is_open = False
        self._thinking = False
        self._tools: dict[str, str] = {}

    def show(self, event: events.AnyEvent) -> None:
        match event:
            case events.ModelStarted():
                self._thinking = False
            case events.ReasoningDelta() if not self._thinking:
                self._thinking = True
                self._note("Thinking…")
            case events.TextDelta():
                self._streamed += event.text
                self._write(event.text)
            case events.ModelReplied():
                self._end_attempt(event.text)
                self._end_line()
            case events.ModelRetrying():
                self._retry(event)
            case events.ToolStarted():
                self._tools[event.call_id] = event.tool
                self._note(one_line(f"→ {event.tool} {as_json(event.arguments)}"), "cyan")
            case events.ToolProgress():
                self._note(one_line(f"… {self._tools.get(event.call_id, 'waiting')}: {event.text}"))
            case events.ToolFinished():
                mark, style = _OUTCOMES.get(event.outcome, ("…", "dim"))
                outcome = "" if event.outcome == "ok" else f" ({event.outcome})"
                self._note(one_line(f"{mark} {event.tool}{outcome}: {event.output}"), style)
            case events.AgentChanged():
                self._note(one_line(f"{event.agent} takes over."), "cyan")
            case events.ContextCompacted():
                self._note(f"Summarized {event.messages} older messages.")
            case events.SessionRecovered():
                self._note("The session lost its process, and was rebuilt from its journal.")
            case events.TurnFinished():
                self._finish(event)

    def _retry(self, event: events.ModelRetrying) -> None:
        void = event.discarded and self._streamed
        if void:
            self._end_line()
        self._end_attempt(event.text)
        cause = one_line(f"{event.reason}: {event.message}" if event.message else event.reason)
        pause = f" in {event.delay:.0f} s" if event.delay >= 1 else ""
        discard = " The unfinished text above is discarded." if void else ""
        self._note(f"Attempt {event.attempt}{pause} ({cause}).{discard}", "yellow")

    def _finish(self, turn: TurnState) -> None:
        # A final tool's result is an answer that no model has streamed.
        if turn.output not in self._standing + self._streamed:
            self._end_line()
            self._write(turn.output)
        self._end_line()

    def _end_attempt(self, stored: str) -> None:
        """Deltas are live only, so a reader who came late has yet to show the stored text."""
        if stored.startswith(self._streamed):
            self._write(stored.removeprefix(self._streamed))
        self._standing += stored
        self._streamed = ""

    def _write(self, text: str) -> None:
        if text:
            print(inert(text), end="", flush=True)
            self._line_is_open = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._line_is_open:
            self._write("\n")

    def _note(self, text: str, style: str = "dim") -> None:
        if self._line_is_open:
            err.print()  # Not on standard output, where the sentence may go on.
        note(text, style)
