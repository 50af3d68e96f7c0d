"""The jobs of another framework's agent, which outlive its process."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Thread

from benchmarks.cluster.deployment import Deployment, Node, PromiseBroken, until
from benchmarks.steps.script import Script, code_of


@dataclass
class HostedJobs:
    cluster: Deployment
    scripts: list[Script] = field(default_factory=list)
    told: dict[str, list[str]] = field(default_factory=dict)  # the results that each job's model got
    node: Node = field(init=False)

    async def start(self) -> None:
        """A new process, which gets the jobs that are not done."""
        self.node = await self.cluster.agent()
        Thread(target=self._listen, args=[self.node], daemon=True).start()
        for script in self.scripts:
            if script.job not in self.told:
                self._send(script)

    def add(self, script: Script) -> None:
        self.scripts.append(script)
        self._send(script)

    async def once_writing(self, script: Script) -> None:
        self.add(script)
        await until(lambda: script.key(2) in {it.key for it in self.cluster.effects("began")}, every=0.01)

    def are_done(self) -> bool:
        if self.node.process.poll() is not None:
            raise PromiseBroken("The agent's process has ended.")
        return len(self.told) == len(self.scripts)

    def check(self) -> None:
        for script in self.scripts:
            told, codes = self.told[script.job], [code_of(script.key(it + 1)) for it in range(script.steps)]
            if len(told) != len(codes) or not all(map(str.__contains__, told, codes)):
                raise PromiseBroken(f"The model of {script.job} was told {told}.")

    def _send(self, script: Script) -> None:
        with suppress(BrokenPipeError):  # the next process gets it
            self.node.process.stdin.write(f"{script.text}\n")
            self.node.process.stdin.flush()

    def _listen(self, node: Node) -> None:
        for line in node.process.stdout:
            job, told = json.loads(line)
            self.told[job] = told
