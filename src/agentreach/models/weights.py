"""From the name of a local model to a GGUF file: found on disk, downloaded, or converted."""

import re
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants, hf_hub_download, list_repo_files, snapshot_download

from agentreach.core.codec import digest
from agentreach.core.errors import ConfigError
from agentreach.models.convert import family_of, write_gguf

_DEFAULT_QUANTIZATION = "Q4_K_M"
_REPOSITORY = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?", re.A)
_DESCRIPTION = ["config.json", "tokenizer.json", "tokenizer_config.json"]


def stored_weights(source: str) -> Path | None:
    """The file, if it is ready. This needs no network."""
    return path if (path := _place(source)).is_file() else None


def fetch_weights(source: str) -> Path:
    target = _place(source)
    if target.is_file():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if target.is_file():  # another process made it while we waited
            return target
        if (folder := Path(source).expanduser()).is_dir():
            return _convert(folder, target)
        if source.endswith(".gguf") or not (named := _REPOSITORY.fullmatch(source)):
            raise ConfigError(
                "there is no such file or folder. Name a GGUF file, or a repository as OWNER/NAME."
            )
        return _download(named[1], named[2], target)


def _place(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    identity: object = source
    if path.is_dir():
        if builds := sorted(file.name for file in path.glob("*.gguf")):
            return path / _choose(builds, None)
        identity = [str(path.resolve()), sorted(file.stat().st_mtime_ns for file in path.iterdir())]
    return Path(constants.HF_ASSETS_CACHE, "agent-reach", f"{digest(identity)}.gguf")


def _download(repository: str, quantization: str | None, target: Path) -> Path:
    if builds := [name for name in list_repo_files(repository) if name.endswith(".gguf")]:
        staged = hf_hub_download(repository, _choose(builds, quantization), local_dir=target.with_suffix(""))
        return Path(staged).replace(target)
    # The small files come first, so that gigabytes are not fetched in vain.
    family_of(Path(snapshot_download(repository, allow_patterns=_DESCRIPTION)))
    return _convert(Path(snapshot_download(repository, allow_patterns="model*.safetensors")), target)


def _choose(builds: list[str], quantization: str | None) -> str:
    whole = [name for name in builds if not re.search(r"mmproj|-\d{5}-of-", name)]
    if len(whole) == 1 and not quantization:
        return whole[0]
    wanted = (quantization or _DEFAULT_QUANTIZATION).lower()
    if fitting := [name for name in whole if wanted in name.lower()]:
        return min(fitting, key=len)
    raise ConfigError(
        f"it has no {wanted.upper()} build in one file. Add the one you want after a colon, "
        f"or give its path: {', '.join(builds[:20])}."
    )


def _convert(folder: Path, target: Path) -> Path:
    partial = target.with_suffix(".partial")
    write_gguf(folder, partial)
    return partial.replace(target)
