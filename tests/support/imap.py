"""A real IMAP server, Dovecot 2.3, on a free loopback port. Any user name logs in with PASSWORD."""

import grp
import imaplib
import os
import pwd
import secrets
import shutil
import socket
from contextlib import contextmanager

from tests.support.servers import _place, _running, program

PASSWORD = "imap-s3cret"

_CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = /dev/stderr
protocols = imap
listen = 127.0.0.1
ssl = no
disable_plaintext_auth = no
auth_failure_delay = 0
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
mail_location = maildir:{folder}/mail/%u
mail_fsync = never
passdb {{
  driver = static
  mechanisms = plain
  args = password={password} nodelay=y
}}
userdb {{
  driver = static
  args = uid={user} gid={group}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {port}
  }}
}}
"""

_OAUTH = """
auth_mechanisms = plain xoauth2
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {folder}/oauth
}}
"""
_INTROSPECTION = """
introspection_mode = post
introspection_url = {url}
username_attribute = email
active_attribute = active
active_value = true
"""


@contextmanager
def dovecot(introspection_url=None):
    """With the URL of an endpoint that judges tokens, it takes XOAUTH2 as well."""
    daemon = program("dovecot", "dovecot-imapd")
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())  # it refuses root
    names = {"user": user.pw_name, "group": grp.getgrgid(user.pw_gid).gr_name, "password": PASSWORD}
    with _place() as server:
        shutil.chown(server.folder, user.pw_uid)
        (server.folder / "oauth").write_text(_INTROSPECTION.format(url=introspection_url))
        config = _CONFIG + _OAUTH * bool(introspection_url)
        (server.folder / "config").write_text(config.format(folder=server.folder, port=server.port, **names))
        command = [daemon, "-F", "-c", server.folder / "config"]
        with _running(command, server, lambda: socket.create_connection(("127.0.0.1", server.port))):
            yield server


class Inbox:
    """A new, empty account, as its owner's mail program sees it."""

    def __init__(self, server):
        self.username = f"{secrets.token_hex(4)}@example.com"
        self.login = (self.username, PASSWORD)
        self.settings = {
            "imap_host": "127.0.0.1",
            "imap_port": server.port,
            "username": self.username,
            "password": PASSWORD,
        }
        self.client = imaplib.IMAP4("127.0.0.1", server.port)
        self.client.login(*self.login)

    def deliver(self, mail, folder="INBOX", flags=None, received=None):
        raw = mail if isinstance(mail, bytes) else mail.as_bytes()
        assert self.client.append(folder, flags, received, raw)[0] == "OK"

    def count(self, criterion):
        self.client.select("INBOX", readonly=True)
        return len(self.client.search(None, criterion)[1][0].split())
