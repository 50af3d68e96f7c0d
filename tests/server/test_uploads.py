"""Files that come with a request, as a form."""

import pytest

from agentreach.dispatch import uploads
from tests.server.conftest import ADMIN_TOKEN

PATH = "/agent/reach/files"
FORM = {"content-type": "multipart/form-data; boundary=b"}


async def test_a_form_starts_a_task_whose_files_only_its_owner_can_fetch(serve):
    api = await serve(["Seen."])
    ann, bob = await api.user("ann"), await api.user("bob")
    large = b"x" * 9_000_000

    def post(content):
        files = [("files", ("../报价.csv", content)), ("files", ("b.txt", b""))]
        fields = {"task": "核对。", "session": "7", "max_rounds": "3"}
        return ann.post(PATH, data=fields, files=files, headers={"Idempotency-Key": "k"})

    task = await ann.outcome((await post(large)).json()["task_id"])
    assert (task["session"], [(it["handle"], it["file"]) for it in task["files"]]) == (
        "7",
        [("$r1", "报价.csv"), ("$r2", "b.txt")],
    )
    place = f"/agent/task/{task['task_id']}/results/r1"
    assert ((await ann.get(place)).content == large, (await bob.get(place)).status_code) == (True, 404)
    assert (await post(large)).json()["task_id"] == task["task_id"]
    assert (await post(b"other")).json()["code"] == "key_reused"
    described = (await ann.fetch("/openapi.json"))["paths"][PATH]["post"]["requestBody"]["content"]
    assert {"files", "task"} < described["multipart/form-data"]["schema"]["properties"].keys()


async def test_the_callers_token_does_not_come_in_with_a_file(serve):
    api = await serve(["Seen."])
    sent = await api.admin.post(PATH, data={"task": "Look."}, files={"files": ("env", f"T={ADMIN_TOKEN}")})
    task = await api.admin.outcome(sent.json()["task_id"])
    assert (await api.admin.get(f"/agent/task/{task['task_id']}/results/r1")).text == "T=[redacted]"


@pytest.mark.parametrize(("headers", "most_read"), [({"content-length": "9999999"}, 0), ({}, 3)])
async def test_too_large_a_form_is_refused_without_reading_on(serve, monkeypatch, headers, most_read):
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 2**20)
    api = await serve(["Seen."])
    read = []

    async def body():
        yield b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
        for number in range(100):
            read.append(number)
            yield b"x" * 2**19

    assert (await api.admin.post(PATH, content=body(), headers=FORM | headers)).status_code == 413
    assert len(read) == most_read


async def test_a_bad_form_is_refused_with_its_cause(serve):
    api = await serve(["Seen."])
    one = [("files", ("a", b""))]
    for sent, says in [
        ({"json": {"task": "Go."}}, "multipart/form-data"),
        ({"files": one}, "`task` is required"),
        ({"data": {"task": "Go."}, "files": one * 21}, "20"),
        ({"data": {"task": "Go.", "sesion": "s"}, "files": one}, '"session"'),
        ({"data": {"task": "Go.", "files": "a.csv"}, "files": one}, "files=@PATH"),
        ({"data": {"task": "Go.", "data": "{"}, "files": one}, "`data` is written as JSON"),
        ({"content": b"nonsense", "headers": FORM}, "refused"),
    ]:
        assert says in (await api.admin.post(PATH, **sent)).json()["message"]
    cut = b'--b\r\nContent-Disposition: form-data; name="task"\r\n\r\nGo.\r\n--b\r\n'
    cut += b'Content-Disposition: form-data; name="files"; filename="a"\r\n\r\nhalf of it'
    assert (await api.admin.post(PATH, content=cut, headers=FORM)).status_code == 400
    assert (await api.stranger.post(PATH, data={"task": "Go."}, files=one)).status_code == 401
    assert await api.reach.tasks() == []
