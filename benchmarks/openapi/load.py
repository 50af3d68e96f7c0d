"""Imports OpenAPI documents, checks each tool's schema, and times opening Reach on each. Nothing is called.

python benchmarks/openapi/load.py FILE...
python benchmarks/openapi/load.py --grow 3 FILE...    # each with its paths and schemas copied up to 3 MB
"""

import argparse
import asyncio
import json
import re
import tempfile
import time
from pathlib import Path

import yaml

from agentreach import ConfigError, Reach
from agentreach.connectors.openapi.document import Document, read
from agentreach.connectors.openapi.operations import operations_in

_NAMED = re.compile(r"(#/(?:definitions|components/schemas)/[^\"/]+)")


async def measure(spec: Path, folder: Path) -> str:
    connector = {"type": "openapi", "spec": spec, "base_url": "http://127.0.0.1:9"}
    began, cpu = time.perf_counter(), time.process_time()
    async with Reach(folder=folder, connectors={"api": connector}) as reach:
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        tools = reach.tools()
    valid = sum(bool(tool.arguments_schema and tool.result_schema) for tool in tools)
    largest = max(len(json.dumps(it.parameters, separators=(",", ":"), ensure_ascii=False)) for it in tools)
    operations = len(list(operations_in(Document(read(spec), spec))))
    size = spec.stat().st_size / 1e6
    return f"{size:.2f} | {operations} | {valid} | {largest / 1000:.1f} | {seconds:.2f} | {cpu:.2f}"


def grown(spec: Path, megabytes: float, folder: Path) -> Path:
    """Each copy has names of its own, so that no work is shared between them."""
    root = read(spec)
    schemas = root.get("definitions") or root["components"]["schemas"]
    original = json.dumps([root["paths"], schemas])
    dump = json.dumps if spec.suffix == ".json" else lambda it: yaml.dump(it, Dumper=yaml.CSafeDumper)
    for copy in range(round((megabytes * 1e6 - len(dump(root))) / len(dump(json.loads(original))) + 0.5)):
        text = re.sub(r'("operationId": "[^"]+)', rf"\g<1>{copy}", _NAMED.sub(rf"\g<1>{copy}", original))
        paths, named = json.loads(text)
        root["paths"] |= {f"/copy{copy}{path}": item for path, item in paths.items()}
        schemas |= {f"{name}{copy}": schema for name, schema in named.items()}
    (folder / spec.name).write_text(dump(root), encoding="utf-8")
    return folder / spec.name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--grow", type=float, metavar="MB")
    options = parser.parse_args()
    print("| Document | MB | Operations | Valid tools | Largest schema, kB | Seconds | CPU seconds |")
    print("|---" * 7 + "|")
    for spec in options.files:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            try:
                file = grown(spec, options.grow, folder) if options.grow else spec.absolute()
                print(f"| {spec.name} | {asyncio.run(measure(file, folder))} |")
            except ConfigError as error:
                print(f"| {spec.name} | {error} |")


if __name__ == "__main__":
    main()
