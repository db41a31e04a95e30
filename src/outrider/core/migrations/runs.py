"""Run folders of format 1: their `run.json` and `result.json`."""

from pathlib import Path
from typing import Any

from outrider.core.secrets import concealed_command


def current_record(record: dict[str, Any]) -> dict[str, Any]:
    if record["format"] > 1:
        return record
    changes = {"format": 2, "id": record.get("created", ""), "command": concealed_command(record.get("command", []))}
    if "outrider" in (versions := record.get("versions", {})):
        # Format 1 knew Outrider by its number alone, which its checkouts shared with those of today.
        changes["versions"] = versions | {"outrider": f"{versions['outrider']} (format 1)"}
    if "inputs" in record:
        directory = Path(record.get("directory", ""))
        changes["inputs"] = {setting: _as_opened(labelled, directory) for setting, labelled in record["inputs"].items()}
    return record | changes


def began_in_format_1(record: dict[str, Any]) -> bool:
    """Of a current record. Such a run had no id, and was given its date for one."""
    return bool(record.get("id") == record.get("created", ""))


def current_result(part: Any) -> Any:
    """A trial's success was that of any attempt, and is now that of the last."""
    if not isinstance(part, dict):
        return part
    is_of_any = "success_by_attempt" not in part and len(part.get("return_by_attempt") or ()) > 1
    renamed = {"success_rate": "success_in_any_attempt"} if is_of_any else {}
    return {renamed.get(name, name): current_result(entry) for name, entry in part.items()}


def parent_id(child: dict[str, Any], parent: dict[str, Any]) -> str | None:
    """The run that a branch came from. Format 1 did not say, but one that is older than the branch must be it."""
    is_older = parent.get("created", "") <= child.get("created", "")
    return child["parent"].get("run", parent.get("id") if is_older else None)


def _as_opened(labelled: dict[str, str], directory: Path) -> dict[str, str]:
    """A file that the code or an argument spelled out was taken for read."""

    def label_of(label: str) -> str:
        name = label.removeprefix("mentioned file ")
        return f"opened file {name}" if name != label and (directory / name).is_file() else label

    return {label_of(label): digest for label, digest in labelled.items()}
