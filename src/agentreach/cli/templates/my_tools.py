"""Sample tools. A tool's schema comes from its type hints, and its description from its docstring.

The risk is L0 for a read, L1 for an ordinary action, and L2 for what a person must confirm.
"""

from pathlib import Path

from agentreach import ToolError, tool

NOTES = Path(__file__).with_name("notes.txt")


@tool(risk="L0")
def list_notes() -> list[str]:
    """List the saved notes."""
    return NOTES.read_text(encoding="utf-8").splitlines() if NOTES.exists() else []


@tool(risk="L1")
def add_note(text: str) -> str:
    """Save a note.

    Args:
        text: One line.
    """
    with NOTES.open("a", encoding="utf-8") as file:
        print(*text.split(), file=file)
    return "Saved."


@tool(risk="L2", affects=lambda: len(list_notes()), preview=lambda: {"before": list_notes(), "after": []})
def delete_notes() -> str:
    """Delete all the notes."""
    if not NOTES.exists():
        raise ToolError("There are no notes.")  # which promises that nothing happened
    NOTES.unlink()
    return "Deleted."
