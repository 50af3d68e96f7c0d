"""A shop's tools: enough of them that routing chooses."""

from agentreach import Reach, Tool

DESCRIPTIONS = {
    "get_stock": "查询商品库存。当用户问还有货吗、还剩多少、是否缺货时使用。不用于查商品的价格和规格。",
    "get_product_info": "查询商品的名称、价格和规格。当用户问商品详情时使用。不用于查还有没有货、库存多少。",
    "read_sales": "Read yesterday's revenue figures.",
    "adjust_ads": "Adjust the advertising keywords and bids.",
    "send_mail": "Send an email message.",
    "get_weather": "Get the weather forecast for a city.",
    "book_room": "Book a meeting room.",
    "translate_text": "Translate text into another language.",
    "track_parcel": "Track a parcel by its number.",
    "list_invoices": "List the unpaid invoices.",
    "create_ticket": "Create a support ticket.",
    "refund_order": "Refund an order to the customer.",
    "convert_currency": "Convert an amount between currencies.",
}


def plain(name, result="ok", **contract):
    async def handler(**arguments):
        if isinstance(result, Exception):
            raise result
        return result

    return Tool(name=name, handler=handler, **{"risk": "L0"} | contract)


def shop(**changes):
    """`changes` has, by name, the fields that differ."""
    contracts = {name: {"description": text} | changes.get(name, {}) for name, text in DESCRIPTIONS.items()}
    return [plain(name, **contract) for name, contract in contracts.items()]


def versions(*numbers, **contract):
    """Each version of get_price answers with its number."""
    return [plain("get_price", f"v{number}", version=str(number), **contract) for number in numbers]


def manager(reach):
    return reach.registry


async def found(reach, request, k=5, **who):
    return [tool.name for tool in await reach.find_tools(request, k, **who)]


async def change_elsewhere(folder, action, *arguments):
    """For a process of its own."""
    async with Reach(tools=versions(1, 2), folder=folder) as reach:
        await getattr(manager(reach), action)("get_price", *arguments)
