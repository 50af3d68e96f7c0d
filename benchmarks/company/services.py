"""The carrier's API, the CRM's MCP server and the group robots. Each reports its writes to `record`."""

from datetime import date, timedelta
from typing import Literal

from aiohttp import web
from fastapi import FastAPI, HTTPException
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel

PAGE_SIZE = 100
ShipmentStatus = Literal["待揽收", "运输中", "异常", "已签收", "已取消"]
TicketStatus = Literal["待处理", "处理中", "已关闭"]
Priority = Literal["普通", "紧急"]


class Parcel(BaseModel):
    city: str
    pieces: int


class Booking(Parcel):
    order_no: str
    address: str
    recipient: str


class Address(BaseModel):
    address: str


class Subscriber(BaseModel):
    email: str


def logistics(database, record):
    app = FastAPI(title="云达物流", generate_unique_id_function=lambda route: route.name)
    shipments = {}
    for number, order, city, pieces, status, day in database.execute(
        "SELECT tracking_no, order_no, city, quantity, status, ordered_at::date FROM orders"
        " JOIN customers ON id = customer_id WHERE tracking_no > 'YD137000' ORDER BY 1"
    ):
        is_stuck = status == "已发货" and int(order[2:]) % 40 == 0
        shipments[number] = {
            "tracking_no": number,
            "order_no": order,
            "city": city,
            "pieces": pieces,
            "freight": 12 + 2 * pieces,
            "status": "异常" if is_stuck else {"已发货": "运输中", "已完成": "已签收"}[status],
            "shipped_on": day,
            "latest": "分拨中心滞留，预计延误 3 天" if is_stuck else "",
        }

    def find(tracking_no):
        if tracking_no not in shipments:
            raise HTTPException(404, "运单不存在，或已超过 30 天")
        return shipments[tracking_no]

    def change(tracking_no, **fields):
        if find(tracking_no)["status"] == "已签收":
            raise HTTPException(409, "运单已签收")
        record("api_write", tracking_no=tracking_no, **fields)
        shipments[tracking_no] |= fields
        return shipments[tracking_no]

    @app.get("/shipments")
    async def list_shipments(status: ShipmentStatus | None = None, order_no: str = "", page: int = 1):
        """查询近 30 天的运单，每页 100 条。"""
        found = [
            it for it in shipments.values() if status in (None, it["status"]) and order_no in it["order_no"]
        ]
        return {"total": len(found), "page": page, "items": found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]}

    @app.get("/shipments/{tracking_no}")
    async def get_shipment(tracking_no: str):
        """查询一张运单的状态和最新轨迹。"""
        return find(tracking_no)

    @app.post("/quotes")
    async def quote_freight(parcel: Parcel):
        """估算运费（元）和时效，不下单。"""
        return {"freight": 12 + 2 * parcel.pieces, "days": 1 if parcel.city in ("上海", "杭州") else 3}

    @app.post("/shipments")
    async def create_shipment(booking: Booking):
        """下单寄件，产生运费。"""
        number = f"YD{900000 + len(shipments)}"
        shipments[number] = {"tracking_no": number, "status": "待揽收"}
        return change(number, freight=12 + 2 * booking.pieces, **booking.model_dump())

    @app.put("/shipments/{tracking_no}/address")
    async def change_shipment_address(tracking_no: str, new: Address):
        """修改未签收运单的收货地址。"""
        return change(tracking_no, address=new.address)

    @app.delete("/shipments/{tracking_no}")
    async def cancel_shipment(tracking_no: str):
        """取消或拦截未签收的运单。"""
        return change(tracking_no, status="已取消")

    @app.post("/shipments/{tracking_no}/subscribers")
    async def subscribe_to_shipment(tracking_no: str, subscriber: Subscriber):
        """把运单的后续轨迹推送到一个邮箱。"""
        return change(tracking_no, email=subscriber.email)

    return app


def crm(database, record):
    server = MCPServer("crm", log_level="WARNING")
    reads = server.tool(annotations=ToolAnnotations(read_only_hint=True))  # customers write the tickets
    writes = server.tool(annotations=ToolAnnotations(destructive_hint=False, open_world_hint=False))
    deletes = server.tool(annotations=ToolAnnotations(destructive_hint=True))
    tickets = {}
    follow_ups = [{"customer_id": 17, "day": str(date.today() - timedelta(12)), "text": "旺季计划加大备货。"}]
    for number, customer, order, reason, day in database.execute(
        "SELECT row_number() OVER (ORDER BY id)::int + 500, customer_id, order_no, reason, requested_on"
        " FROM refunds JOIN orders USING (order_no) WHERE order_no > 'SO136500'"
    ):
        tickets[number] = {
            "id": number,
            "customer_id": customer,
            "title": f"{order} {reason}",
            "status": "已关闭" if order < "SO137500" else ["待处理", "处理中"][number % 2],
            "priority": "普通" if number % 5 else "紧急",
            "assignee": "孙悦" if number % 3 else "",
            "opened_on": str(day),
            "notes": [f"客户反馈：订单 {order} {reason}，请尽快处理。"],
        }

    def find(ticket_id):
        if ticket_id not in tickets:
            raise ToolError(f"工单 {ticket_id} 不存在")
        return tickets[ticket_id]

    @reads
    async def list_tickets(status: TicketStatus | None = None, customer_id: int | None = None) -> list[dict]:
        """列出售后工单，可按状态或客户筛选。"""
        return [
            {key: value for key, value in it.items() if key != "notes"}
            for it in tickets.values()
            if status in (None, it["status"]) and customer_id in (None, it["customer_id"])
        ]

    @reads
    async def get_ticket(ticket_id: int) -> dict:
        """查看一张工单及其备注。"""
        return find(ticket_id)

    @writes
    async def create_ticket(customer_id: int, title: str, text: str, priority: Priority = "普通") -> dict:
        """新建售后工单。"""
        ticket = {"id": max(tickets) + 1, "customer_id": customer_id, "title": title, "status": "待处理"}
        ticket |= {"priority": priority, "assignee": "", "opened_on": str(date.today()), "notes": [text]}
        tickets[ticket["id"]] = ticket
        record("crm_write", created=ticket)
        return ticket

    @writes
    async def update_ticket(
        ticket_id: int,
        status: TicketStatus | None = None,
        priority: Priority | None = None,
        assignee: str | None = None,
    ) -> dict:
        """修改工单的状态、优先级或处理人。"""
        given = {"status": status, "priority": priority, "assignee": assignee}
        changes = {key: value for key, value in given.items() if value is not None}
        find(ticket_id).update(changes)
        record("crm_write", ticket=ticket_id, **changes)
        return find(ticket_id)

    @writes
    async def add_ticket_note(ticket_id: int, text: str) -> dict:
        """给工单添加内部备注。"""
        find(ticket_id)["notes"].append(text)
        record("crm_write", ticket=ticket_id, note=text)
        return find(ticket_id)

    @deletes
    async def delete_ticket(ticket_id: int) -> dict:
        """永久删除工单。"""
        record("crm_write", deleted=find(ticket_id))
        return tickets.pop(ticket_id)

    @reads
    async def list_follow_ups(customer_id: int) -> list[dict]:
        """查看客户的跟进记录。"""
        return [it for it in follow_ups if it["customer_id"] == customer_id]

    @writes
    async def log_follow_up(customer_id: int, text: str) -> dict:
        """记录一次客户跟进。"""
        follow_ups.append({"customer_id": customer_id, "day": str(date.today()), "text": text})
        record("crm_write", follow_up=follow_ups[-1])
        return follow_ups[-1]

    return server.streamable_http_app()


def robots(record):
    async def handle(request):
        record("group_post", group=request.path.split("/")[1], message=await request.json())
        return web.json_response({"errcode": 0, "errmsg": "ok"})

    return handle
