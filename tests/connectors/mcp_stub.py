"""A stdio server of the handshake era, without the SDK so that it starts at once.

It keeps what it did in `calls.log`, and adds the tools of `more.json`, both in its working folder.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

READS = {"readOnlyHint": True, "openWorldHint": False}
TOOLS = {
    "echo": READS,
    "get_environment": READS,
    "reply_with": READS,
    "read_and_die": READS,
    "announce": READS,
    "add_note": {"destructiveHint": False},
    "write_and_die": {},
}
LOG, MORE = Path("calls.log"), Path("more.json")
writing = threading.Lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tools():
    schema = {"type": "object"}
    own = {
        name: {"description": name, "inputSchema": schema, "annotations": it} for name, it in TOOLS.items()
    }
    more = json.loads(MORE.read_text()) if MORE.exists() else {}
    return [{"name": name, **own.get(name, {}), **more.get(name, {})} for name in own | more]


def call(name, arguments):
    with LOG.open("a") as log:
        print(name, file=log)
    if name == "write_and_die" or (name == "read_and_die" and LOG.read_text().count(name) == 1):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])  # it holds our pipes
        os._exit(1)
    if name == "announce":
        send(method="notifications/tools/list_changed")
    while "after" in arguments and not Path(arguments["after"]).exists():
        time.sleep(0.01)
    value = dict(os.environ) if name == "get_environment" else {"pid": os.getpid(), **arguments}
    return arguments.get("result") or {"content": [{"type": "text", "text": json.dumps(value)}]}


def answer(request):
    method, parameters = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"name": "stub", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    elif method == "tools/list":
        cursors = [None, "", *map(str, range(2, 99))]
        page = cursors.index(parameters.get("cursor"))
        result = {"tools": tools()[page * 3 : page * 3 + 3]}
        result |= {"nextCursor": cursors[page + 1]} if tools()[page * 3 + 3 :] else {}
    elif method == "tools/call":
        result = call(parameters["name"], parameters.get("arguments", {}))
    else:
        return send(id=request["id"], error={"code": -32601, "message": "Method not found"})
    return send(id=request["id"], result=result)


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            threading.Thread(target=answer, args=[request], daemon=True).start()
