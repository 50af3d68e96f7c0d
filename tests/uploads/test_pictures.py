"""Images and scanned pages reach a model that can see."""

import base64
import io
import json
import re

import pytest
from PIL import Image

from agentreach import File, tool
from agentreach.core.messages import Reply
from agentreach.isolated import pictures as picture_job
from agentreach.results import pictures
from agentreach.testing import ScriptedModel, call
from tests.models.providers import Canned, Provider


def image(size=(60, 40), kind="png", mode="RGB", colour="red", **options):
    Image.new(mode, size, colour).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def scan(pages):
    return image(kind="pdf", save_all=True, append_images=[Image.new("RGB", (60, 40))] * (pages - 1))


@pytest.fixture(autouse=True)
def _in_this_process(request, monkeypatch):
    """The same job, without the start of a process for each picture."""

    def made(file, first_page, most, folder):
        return pictures._Made(**picture_job.made(file.path, first_page, most, picture_job.Path(folder)))

    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    if "its_own_process" not in request.node.name:
        monkeypatch.setattr(pictures, "_made", made)


@pytest.fixture
def camera(tmp_path):
    @tool(risk="L0")
    def snap(number: int = 0, shown: bool = True) -> File:
        """Take a photo."""
        (path := tmp_path / f"{number}.png").write_bytes(image(colour="blue"))
        return File(path, shown=shown)

    return snap


def sent(body):
    """The colour of each picture in a request."""
    found = re.findall(r'(?:base64,|"data": ")(iVBOR[\w+/=]+)', json.dumps(body))
    return [Image.open(io.BytesIO(base64.b64decode(it))).getpixel((0, 0)) for it in found]


def labels(request):
    return [it.label for message in request.messages for it in getattr(message, "images", ())]


@pytest.mark.parametrize("kind", ["openai", "openai-chat", "anthropic", "text"])
async def test_each_wire_format_carries_pictures_from_the_request_and_from_a_tool(open_reach, camera, kind):
    with Provider(kind, [call("snap"), call("snap", shown=False)], "Red, then blue.") as provider:
        reach = await open_reach(provider.settings(), [camera])
        task = await reach.run("Compare.", files=[("发票.png", image())])
    assert task.status == "success"
    assert list(map(sent, provider.requests)) == [[(255, 0, 0)], [(255, 0, 0), (0, 0, 255)]]
    assert "iVBOR" not in repr((await reach.runtime.store.load(task.id)).events)


@pytest.mark.parametrize("changes", [{"vision": False}, {"name": "deepseek:deepseek-chat"}])
async def test_a_model_that_cannot_see_is_told_so_and_is_checked_strictly(open_reach, camera, changes):
    with Provider("deepseek", call("snap"), "It is 4,812.50.", "It is 4,812.50.") as provider:
        reach = await open_reach(provider.settings(**changes), [camera])
        task = await reach.run("How much?", files=[("bill.png", image())])
    assert sent(provider.requests) == []
    assert json.dumps(provider.requests[1]).count("you cannot see them") == 2
    assert task.unverified == ["4,812.50"]


@pytest.mark.parametrize(
    ("status", "says"),
    [(400, "content must be a string"), (404, "No endpoints support image input"), (500, "no vision")],
)
async def test_an_endpoint_that_refuses_images_is_asked_without_them(open_reach, status, says):
    with Provider("compatible", "It is 4,812.50.", "It is 4,812.50.") as provider:
        provider.faults.append(Canned(status, {"error": {"message": says}}))
        reach = await open_reach(provider.settings())
        task = await reach.run("How much?", files=[("bill.png", image())])
    assert [len(sent(it)) for it in provider.requests] == [1, 0, 0]
    assert "you cannot see them" in json.dumps(provider.requests[1])
    assert (task.status, task.unverified) == ("success", ["4,812.50"])


async def test_figures_are_attributed_to_a_picture_in_an_answer_and_in_a_message(open_reach):
    told = []

    @tool(risk="L1", destinations="internal")
    def send_message(message: str) -> None:
        """Send a message."""
        told.append(message)

    said = "Invoice INV-20931 is for $4,812.50."
    reach = await open_reach([call("send_message", message=said), said], [send_message])
    task = await reach.run("Tell them.", files=[("bill.png", image())])
    assert (task.result, told) == (said, [said])
    assert {(*it["labels"], it["how"]) for it in task.sources} == {("$r1", "picture")}


@pytest.mark.parametrize(
    ("said", "unverified"),
    [
        ("The bill is for 4,812.50. The query returned a total of 7,391.25.", ["7,391.25"]),
        ("发票金额为4,812.50元。查询结果显示，已付7,391.25元。", ["7,391.25"]),
        ("The database shows 120, and the supplier asks 4,812.50.", []),
        ("The database shows no payment of 4,812.50.", []),
        ("查询显示4,812.50元这笔没有入账。", []),
    ],
)
async def test_a_picture_excuses_no_figure_that_is_credited_to_a_query(open_reach, said, unverified):
    @tool(risk="L0")
    def payments() -> list[dict]:
        """List the payments."""
        return [{"paid": 120}]

    reach = await open_reach([call("payments"), said, said], [payments])
    assert (await reach.run("Is it paid?", files=[("bill.png", image())])).unverified == unverified


async def test_a_file_that_is_no_picture_excuses_no_figure(open_reach):
    reach = await open_reach(["It is 4,812.50."] * 2)
    assert (await reach.run("How much?", files=[("bill.png", b"text")])).unverified == ["4,812.50"]


async def test_a_picture_leaves_the_prompt_after_two_follow_ups_and_can_be_read_again(open_reach):
    model = ScriptedModel(
        *["Yes."] * 4, call("reach_call_tool", name="read_file", arguments={"path": "$r1"}), "Yes."
    )
    reach = await open_reach(model)
    await reach.run("Look.", files=[("a.png", image())], session="s")
    for _ in range(4):
        await reach.run("And?", session="s")
    assert list(map(labels, model.requests)) == [*[['$r1 "a.png"']] * 3, [], [], ['$r2 "a.png"']]
    assert model.requests[3].messages[0] == model.requests[5].messages[0]
    assert model.requests[0].tools == model.requests[5].tools


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
async def test_many_screenshots_leave_the_prompt_together(open_reach, camera, kind):
    turns = [call("snap", number=number) for number in range(9)]
    with Provider(kind, *turns, "Done.", prompt_moves=True) as provider:
        reach = await open_reach(provider.settings(context_tokens=40_000), [camera])
        assert (await reach.run("Watch.")).status == "success"
    assert [len(sent(it)) for it in provider.requests] == [0, 1, 2, 3, 4, 5, 6, 4, 5, 6]


async def test_pictures_count_against_the_window(open_reach):
    reach = await open_reach([Reply("Seen.")])
    estimates = []
    for files in ([("a.txt", b"")], [("a.png", image((1500, 1000)))]):
        state = await reach.runtime.store.load((await reach.run("Look.", files=files)).id)
        estimates += [it.estimated_tokens for it in state.events if hasattr(it, "estimated_tokens")]
    assert 2000 < estimates[1] - estimates[0] < 2200


async def test_a_long_scan_comes_ten_pages_at_a_time(open_reach):
    model = ScriptedModel(call("read_file", path="$r1", first_page=11), "Read.")
    await (await open_reach(model)).run("Read.", files=[("合同.pdf", scan(12))])
    assert "first_page=11" in model.requests[0].messages[0].text
    assert labels(model.requests[1]) == [f'$r{1 + (n > 10)} "合同.pdf" page {n}' for n in range(1, 13)]


async def test_another_machine_has_the_file_and_its_picture(new_reach, open_reach, postgresql, tmp_path):
    turns = [call("ask_user", question="Which?"), call("read_file", path="$r1"), "Seen."]
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    async with new_reach(turns, store=postgresql, folder=tmp_path / "first") as first:
        task = await first.run("Look.", files=[("a.png", image())])
    second = await open_reach(model := ScriptedModel(*turns), store=postgresql, folder=tmp_path / "second")
    await second.settle(task.waits[0].id, "answer", "That one.")
    assert (await second.wait(task.id)).status == "success"
    assert [it.images[0].data[:4] for it in model.requests[-1].messages[::4]] == [b"\x89PNG"] * 2


async def test_a_bomb_or_a_damaged_image_ends_in_its_own_process(open_reach):
    model = ScriptedModel("No.")
    files = [("bomb.png", image((12_000, 11_000), mode="1", colour=0)), ("cut.png", image()[:20])]
    await (await open_reach(model)).run("Look.", files=[*files, ("good.png", image())])
    assert labels(model.requests[0]) == ['$r3 "good.png"']
    assert model.requests[0].messages[0].text.count("cannot be shown as a picture") == 2


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.mark.parametrize(
    ("content", "sizes", "colour"),
    [
        (lambda: image((4000, 3000), "jpeg", exif=turned()), [(1176, 1568)], (254, 0, 0)),
        (lambda: image(mode="RGBA", colour=(0, 0, 0, 0)), [(60, 40)], (255, 255, 255)),
        (lambda: image(kind="tiff", mode="I;16", colour=32768), [(60, 40)], (128, 128, 128)),
        (lambda: image(kind="tiff", mode="CMYK", colour=(0, 0, 0, 255)), [(60, 40)], (0, 0, 0)),
        (lambda: image((2, 1), "bmp"), [(32, 32)], (255, 0, 0)),
        (lambda: image((400, 3500)), [(400, 1568), (400, 1568), (400, 522)], (255, 0, 0)),
    ],
    ids=["rotated photo", "clear", "16 bits", "CMYK", "tiny", "long screenshot"],
)
def test_a_picture_is_made_fit_for_providers(tmp_path, content, sizes, colour):
    (path := tmp_path / "given").write_bytes(content())
    assert File(path).is_image()
    pages = [page for page, *_ in picture_job.made(path, 1, 10, tmp_path)["pictures"]]
    made = [Image.open(io.BytesIO((tmp_path / str(page)).read_bytes())) for page in pages]
    assert ([it.size for it in made], made[0].getpixel((0, 0))) == (sizes, colour)
    assert not made[0].getexif()
