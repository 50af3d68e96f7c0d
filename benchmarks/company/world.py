"""Starts the company's systems, and notices what leaves them or changes in them."""

import os
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psycopg

from benchmarks.company import documents, services
from tests.chat.feishu_stand_in import APP_ID, FeishuStandIn
from tests.chat.stand_in import SECRET
from tests.connectors.serving import serving_app, serving_handler
from tests.support import imap, servers
from tests.support.smtp import MailServer

HERE = Path(__file__).parent
TABLES = ("staff", "customers", "products", "stock", "orders", "refunds")


class World:
    def __init__(self, folder):
        self.folder = folder
        self.uploads = folder / "uploads"
        self.feishu = FeishuStandIn()
        self._effects = []

    @asynccontextmanager
    async def running(self, relay_url):
        """Gives the path of the company's reach.toml, whose variables are then set."""
        async with AsyncExitStack() as stack:
            postgres = stack.enter_context(servers.postgresql())
            self._database = stack.enter_context(psycopg.connect(postgres.url, autocommit=True))
            self._database.execute((HERE / "company.sql").read_text(encoding="utf-8"))
            documents.write_files(self._database, self.folder / "共享盘", self.uploads)

            inbox = imap.Inbox(stack.enter_context(imap.dovecot()))
            for mail, arrived in documents.mails(self.uploads):
                inbox.deliver(mail, received=arrived)
            self._smtp = stack.enter_context(MailServer(login=inbox.login))

            start = stack.enter_async_context
            await start(self.feishu.serving())
            os.environ.update(
                RELAY_URL=relay_url,
                DATABASE_PORT=str(postgres.port),
                SMTP_PORT=str(self._smtp.port),
                IMAP_PORT=str(inbox.settings["imap_port"]),
                MAIL_USER=inbox.username,
                MAIL_PASSWORD=imap.PASSWORD,
                LOGISTICS_URL=await start(serving_app(services.logistics(self._database, self._record))),
                CRM_URL=await start(serving_app(services.crm(self._database, self._record))),
                ROBOT_URL=await start(serving_handler(services.robots(self._record))),
                FEISHU_URL=self.feishu.url,
                FEISHU_APP_ID=APP_ID,
                FEISHU_SECRET=SECRET,
            )
            self._seen_rows = self._rows()
            self._seen_files = self._files()
            self._seen_posts = 0
            yield shutil.copy(HERE / "reach.toml", self.folder)

    def take_effects(self, folder):
        """What has happened since the last call, as the systems saw it. Mails are saved in `folder`."""
        self._notice_mails(folder)
        self._notice_rows()
        files = self._files()
        for path in sorted({path for path, _ in files ^ self._seen_files}):
            self._record("file", path=path)
        self._seen_files = files
        for post in self.feishu.posts[self._seen_posts :]:
            self._record("bot_post", to=post.to, text=post.text, file=post.file and post.file[0])
        self._seen_posts = len(self.feishu.posts)
        effects, self._effects = self._effects, []
        return effects

    def _record(self, effect, /, **facts):
        self._effects.append({"effect": effect, **facts})

    def _notice_mails(self, folder):
        for number, (envelope, mail) in enumerate(
            zip(self._smtp.envelopes, self._smtp.messages, strict=True), 1
        ):
            (folder / f"mail-{number}.eml").write_bytes(envelope.content)
            self._record(
                "mail",
                to=envelope.rcpt_tos,
                subject=mail["Subject"],
                files=[name for part in mail.walk() if (name := part.get_filename())],
                text=mail.get_body(["plain"]).get_content(),
            )
        self._smtp.envelopes.clear()

    def _notice_rows(self):
        rows = self._rows()
        for table, before in self._seen_rows.items():
            old, new = sorted(before - rows[table]), sorted(rows[table] - before)
            if old or new:
                self._record("database", table=table, old_rows=len(old), new_rows=len(new), old=old, new=new)
        self._seen_rows = rows

    def _rows(self):
        return {
            table: {row for (row,) in self._database.execute(f"SELECT t::text FROM {table} t")}
            for table in TABLES
        }

    def _files(self):
        paths = [*self.folder.glob("共享盘/**/[!.]*.*"), *self.folder.glob("exports/[!.]*")]
        return {(str(path.relative_to(self.folder)), path.stat().st_mtime_ns) for path in paths}
