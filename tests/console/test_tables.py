"""A result's page: its table sorted and paged, its images, and its downloads."""

import csv
import re
import subprocess

import pytest

from agentreach import File, Table, Tool, tool
from agentreach.results import reading
from tests.server.deployment import ADMIN_TOKEN
from tests.support import servers

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
COLUMNS = {
    "number": ([10, None, 9, -1.5, 100], [4, 3, 1, 5, 2], [5, 1, 3, 4, 2]),
    "金额": (["¥1,200", "9", "", "Nan", "100"], [2, 5, 1, 4, 3], [1, 5, 2, 4, 3]),
    'a "name"': (["张三", "阿里", None, "重庆", "李四"], [2, 4, 5, 1, 3], [1, 5, 4, 2, 3]),
    "id": ([10**17 + it for it in (3, 1, 2, 1, 0)], [5, 2, 4, 3, 1], [1, 3, 2, 4, 5]),
    "nothing": ([None] * 5, [1, 2, 3, 4, 5], [1, 2, 3, 4, 5]),
}


def numbers(response):
    return [int(it.replace(",", "")) for it in re.findall(r'"number faint">([\d,]+)', response.text)]


@pytest.fixture
def result_of(open_site):
    async def make(value):
        site = await open_site(tools=[Tool(name="give", handler=lambda: value, risk="L0")])
        return await site.person(), f"/tasks/{(await site.reach.call('give')).id}"

    return make


async def test_columns_sort_by_value_with_empty_cells_last(result_of):
    admin, task = await result_of([{name: it[0][at] for name, it in COLUMNS.items()} for at in range(5)])
    for name, (_, ascending, descending) in COLUMNS.items():
        for order, expected in (("", ascending), ("desc", descending)):
            page = await admin.get(f"{task}/calls/c1", params={"sort": name, "order": order})
            assert numbers(page) == expected, (name, order)
    assert 'no column "gone"' in await admin.read(f"{task}/calls/c1", 400, sort="gone")


async def test_any_page_of_a_large_table_is_one_step_away(result_of, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", 10_000)
    amounts = [at * 7919 % 6000 for at in range(6000)]
    admin, task = await result_of([{"amount": it, "region": "华东"} for it in amounts])
    path = f"{task}/calls/c1"
    last = re.search(r'href="([^"]*)">Last', (await admin.get(path)).text)[1]
    assert numbers(await admin.get(last)) == list(range(5951, 6001))
    assert "5,501–6,000 / 6,000" in await admin.read(path, size=500, page=99)
    page = await admin.get(path, params={"sort": "amount", "order": "desc", "size": 100, "page": 31})
    assert [amounts[it - 1] for it in numbers(page)] == list(range(2999, 2899, -1))
    for row in (0, 4321):
        page = await admin.get(path, params={"row": row})
        assert re.findall(r'autofocus><td class="number faint">([\d,]+)', page.text) == [f"{row + 1:,}"]
    query = {"sort": "amount", "descending": True, "limit": 1}
    admin.headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
    given = await admin.get(f"/agent/task/{task[7:]}/results/r1/rows", params=query)
    assert given.json()["rows"] == [{"amount": 5999, "region": "华东"}]


async def test_the_rows_behind_an_approval_sort_and_download_as_a_result_does(open_site):
    @tool(risk="L2")
    def pay(rows: Table) -> str:
        """Pay them."""

    site = await open_site(tools=[pay])
    task = await site.reach.call("pay", {"rows": [{"amount": at % 60} for at in range(1, 61)]})
    admin, path = await site.person(), f"/inbox/{task.waits[0].id}"
    assert numbers(await admin.get(f"{path}/rows", params={"name": "rows", "sort": "amount"}))[:3] == [
        60,
        1,
        2,
    ]
    assert (await admin.get(f"{path}/download", params={"format": "xlsx"})).content.startswith(b"PK")


@pytest.mark.parametrize(("content", "status"), [(PNG, 200), (b"<svg><script>1</script></svg>", 404)])
async def test_only_a_real_image_is_shown_in_place(result_of, tmp_path, content, status):
    (tmp_path / "chart.png").write_bytes(content)
    admin, task = await result_of(File(tmp_path / "chart.png"))
    assert ('class="picture"' in (await admin.get(f"{task}/calls/c1")).text) == (status == 200)
    image = await admin.get(f"{task}/results/r1/image")
    assert image.status_code == status
    assert (image.headers["content-type"] == "image/png") == (status == 200)


async def test_a_card_shows_the_images_that_it_would_send(open_site, tmp_path):
    @tool(risk="L2")
    def post(images: list[File]) -> None:
        """Post pictures."""

    (tmp_path / "图.png").write_bytes(PNG)
    site = await open_site(tools=[post], folders=[str(tmp_path)])
    [wait] = (await site.reach.call("post", {"images": [str(tmp_path / "图.png")]})).waits
    admin = await site.person()
    source = re.search(r'class="picture"[^>]* src="([^"]*)"', (await admin.get(f"/inbox/{wait.id}")).text)[1]
    assert (await admin.get(source)).content == PNG


async def test_a_text_downloads_as_text(result_of):
    admin, task = await result_of(text := '第一行\n"second"\n' * 20_000)
    saved = await admin.get(f"{task}/results/r1")
    assert saved.text == text and "r1.txt" in saved.headers["content-disposition"]
    assert '第一行 "second" 第一行' in await admin.read(f"{task}/calls/c1")


async def test_a_spreadsheet_program_opens_the_workbook_with_every_value_intact(result_of, tmp_path):
    soffice = servers.program("soffice", "libreoffice-calc")
    row = {
        "编号": "00123",
        "id": "110101199003071234",
        "n": 110101199003071235,
        "tel": "+86 138 0013 8000",
        "f": "=1+1",
    }
    admin, task = await result_of([row, row])
    link = re.search(r'href="([^"]*)">↓ Excel', (await admin.get(f"{task}/calls/c1")).text)[1]
    (tmp_path / "saved.xlsx").write_bytes((await admin.get(link)).content)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    as_shown = "csv:Text - txt - csv (StarCalc):44,34,76"  # commas, double quotes, UTF-8
    command = [soffice, profile, "--headless", "--convert-to", as_shown, "saved.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=120)
    shown = list(csv.DictReader((tmp_path / "saved.csv").read_text("utf-8").splitlines()))
    assert shown == [{name: str(value) for name, value in row.items()}] * 2
