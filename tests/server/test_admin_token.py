import pytest

from agentreach.core.principal import OPERATOR
from agentreach.server.auth import TokenAuthenticator
from agentreach.server.responses import Refusal


async def test_a_made_token_opens_the_other_servers_while_its_own_lives(new_reach, postgresql, tmp_path):
    async with new_reach(store=postgresql, folder=tmp_path / "one") as one:
        here = TokenAuthenticator(one, None)
        async with new_reach(store=postgresql, folder=tmp_path / "other") as other:
            token = TokenAuthenticator(other, None).admin_token
            assert token != here.admin_token
            assert (await here.caller(token)).principal == OPERATOR
        with pytest.raises(Refusal):
            await here.caller(token)
