import json


async def events(client, task_id, after=None):
    """Each event of a task's stream, checked against its own `id` and `event` lines."""
    headers = {} if after is None else {"Last-Event-ID": str(after)}
    async with client.stream("GET", f"/agent/task/{task_id}/events", headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        fields = {}
        async for line in response.aiter_lines():
            if line:
                name, _, value = line.partition(": ")
                fields[name] = value
            elif "data" in fields:
                event = json.loads(fields["data"])
                assert (fields.get("id", "None"), fields["event"]) == (str(event["id"]), event["type"])
                fields = {}
                yield event


async def up_to(stream, kind):
    seen = []
    async for event in stream:
        seen.append(event)
        if event["type"] == kind:
            return seen
    raise AssertionError(f"The stream ended with no {kind}: {seen}")


def journalled(seen):
    return [event for event in seen if event["id"]]
