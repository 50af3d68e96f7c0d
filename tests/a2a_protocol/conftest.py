from agentreach.net.a2a import require_sdk
from tests.server.conftest import serve  # noqa: F401

require_sdk()  # before the tests import it, as in the product
