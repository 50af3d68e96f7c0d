import email.policy
import io
import sqlite3
from contextlib import closing

import openpyxl

from agentreach.testing import call
from tests.cli.desk import printed_command, reach, reach_json
from tests.models.providers import KEY, Provider


def query(sql):
    with closing(sqlite3.connect("reach-demo/shop.db")) as db:
        return db.execute(sql).fetchall()


def test_the_scripted_demo_really_exports_mails_and_changes_stock_once_confirmed(folder):
    result = reach("demo", "--scripted", code=3)
    assert "scripted" in result.stderr
    [path] = (folder / "reach-demo/mailbox").glob("*.eml")
    mail = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
    [attachment] = mail.iter_attachments()
    sheet = openpyxl.load_workbook(io.BytesIO(attachment.get_content()), read_only=True).active
    assert (mail["To"], sheet.max_row) == ("ops@example.com", 20_001)

    [(product, before)] = query("SELECT * FROM stock ORDER BY quantity LIMIT 1")
    stock = f"SELECT quantity FROM stock WHERE product = '{product}'"
    approved = reach(*printed_command(result.stdout, "approve"), "quantity=77").stdout
    assert f"{product} from {before} to 77." in approved
    assert query(stock) == [(77,)]

    undone = reach("undo", *printed_command(result.stdout, "show")[1:], "--yes").stdout
    assert "send_email" in undone.partition("Cannot be undone")[2]
    assert query(stock) == [(before,)]


def test_the_demo_uses_the_model_in_the_environment(folder, monkeypatch):
    def answer(body):
        return f"There are {query('SELECT count(*) FROM orders')[0][0]} orders."

    with Provider("compatible", call("run_sql_query", sql="SELECT count(*) FROM orders"), answer) as provider:
        for name, value in {"MODEL": "test", "BASE_URL": provider.base_url, "API_KEY": KEY}.items():
            monkeypatch.setenv(f"OPENAI_{name}", value)
        task = reach_json("demo", "How many orders?")
    assert (task["result"], task["unverified"]) == ("There are 20000 orders.", [])


def test_the_demo_leaves_another_folder_of_its_name_alone(folder):
    (folder / "reach-demo").mkdir()
    (folder / "reach-demo/reach.toml").write_text('model = "mine"')
    assert "not the demo's shop" in reach("demo", "--scripted", code=2).stderr
    assert (folder / "reach-demo/reach.toml").read_text() == 'model = "mine"'
