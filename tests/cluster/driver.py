"""A driver in a process of its own, since a process can connect to only one Ray."""

import json

from tests.cluster.nodes import environment

SOURCE = """
    import asyncio, json, sys
    from concurrent.futures import ThreadPoolExecutor
    import ray
    from perdure import *
    from perdure.testing import FunctionModel
    from tests.runtime.observe import cards, types
    from tests.runtime.puppet import PUPPET

    def puppet(**options):
        return Agent("puppet", model=PUPPET.model, tools=PUPPET.tools, **options)

    def coder(replicas=1, **options):
        from perdure.sandbox import LocalSandbox
        from tests.harness.scribe import Scribe

        return Scribe().agent(LocalSandbox(**options), replicas=replicas)

    def saying(text, after_seconds=0):
        async def model(messages):
            await asyncio.sleep(after_seconds)
            yield f"{text} {messages[-1].text}"

        return Agent("puppet", model=FunctionModel(model))

    def together(function, items):
        with ThreadPoolExecutor(64) as threads:
            return list(threads.map(function, items))

    def chat(id):
        return runtime.session("puppet", id)

    def demand():
        from ray.autoscaler.v2.sdk import get_cluster_resource_state

        state = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client)
        asked = state.pending_resource_requests
        return [dict(each.request.resources_bundle) for each in asked for _ in range(each.count)]

    for line in sys.stdin:
        code, variables = json.loads(line)
        globals().update(variables)
        try:
            answer = eval(code)
        except PerdureError as error:
            answer = f"{type(error).__name__}: {error}"
        print("answer", json.dumps(answer, default=lambda _: None))
"""


class Driver:
    def __init__(self, scripts, address, store):
        self.process = scripts.start(SOURCE, env=environment() | {"RAY_ADDRESS": address})
        self._store = str(store)

    def __call__(self, code, **variables):
        """The value of an expression as JSON has it, or the error that it raised."""
        print(json.dumps([code, {"store": self._store, **variables}]), file=self.process.stdin)
        self.process.stdin.flush()
        for line in self.process.stdout:
            if line.startswith("answer "):  # Ray prints too
                return json.loads(line.removeprefix("answer "))
        raise AssertionError(self.process.stderr.read())

    def open(self, arguments="[puppet()]"):
        assert (error := self(f"(runtime := Runtime({arguments}, store=store))")) is None, error
        return self

    def leave(self):
        """Returns what it logged."""
        _, logged = self.process.communicate()
        assert self.process.returncode == 0, logged
        return logged
