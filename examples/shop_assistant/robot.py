"""A stand-in for DingTalk's group robots, which prints what is posted."""

from aiohttp import web


async def post(request: web.Request) -> web.Response:
    message = await request.json()
    print(f"[{request.match_info['group']}] {message['text']['content']}", flush=True)
    return web.json_response({"errcode": 0, "errmsg": "ok"})


app = web.Application()
app.router.add_post("/{group}/robot/send", post)

if __name__ == "__main__":
    web.run_app(app, host="127.0.0.1", port=8765)
