"""A bot on Feishu's official SDK, which runs in an environment of its own. It echoes what it is sent."""

import json
import sys

PACKAGES = ["lark-channel-sdk==1.4.0"]


def python():
    from benchmarks.environments import python_with

    return python_with("lark-channel-sdk", PACKAGES)


def main(domain, app_id, secret, card):
    from lark_channel.api.im.v1.model import (
        create_file_request,
        create_file_request_body,
        create_message_request,
        create_message_request_body,
        get_message_request,
        get_message_resource_request,
        patch_message_request,
        patch_message_request_body,
        reply_message_request,
        reply_message_request_body,
    )
    from lark_channel.client import Client
    from lark_channel.event.callback.model.p2_card_action_trigger import P2CardActionTriggerResponse
    from lark_channel.event.dispatcher_handler import EventDispatcherHandler
    from lark_channel.ws.client import Client as Connection

    im = Client.builder().app_id(app_id).app_secret(secret).domain(domain).build().im.v1

    def built(kind, **fields):
        builder = kind.builder()
        for name, value in fields.items():
            builder = getattr(builder, name)(value)
        return builder.build()

    def send(user, kind, content):
        fields = {"receive_id": user, "msg_type": kind, "content": content, "uuid": kind}
        body = built(create_message_request_body.CreateMessageRequestBody, **fields)
        request = built(
            create_message_request.CreateMessageRequest, receive_id_type="open_id", request_body=body
        )
        return im.message.create(request).data.message_id

    def on_message(data):
        message, user = data.event.message, data.event.sender.sender_id.open_id
        text = json.loads(message.content)["text"].replace(
            message.mentions[0].key, message.mentions[0].id.open_id
        )
        fields = {"msg_type": "text", "content": json.dumps({"text": text}), "uuid": "reply"}
        body = built(reply_message_request_body.ReplyMessageRequestBody, reply_in_thread=True, **fields)
        im.message.reply(
            built(reply_message_request.ReplyMessageRequest, message_id=message.message_id, request_body=body)
        )

        [quoted] = im.message.get(
            built(get_message_request.GetMessageRequest, message_id=message.parent_id)
        ).data.items
        file = json.loads(quoted.body.content)
        fields = {"message_id": quoted.message_id, "file_key": file["file_key"], "type": "file"}
        got = im.message_resource.get(built(get_message_resource_request.GetMessageResourceRequest, **fields))
        fields = {"file_type": "stream", "file_name": file["file_name"], "file": got.file}
        body = built(create_file_request_body.CreateFileRequestBody, **fields)
        key = im.file.create(built(create_file_request.CreateFileRequest, request_body=body)).data.file_key
        send(user, "file", json.dumps({"file_key": key}))

        sent = send(user, "interactive", card.replace("TITLE", "First"))
        body = built(
            patch_message_request_body.PatchMessageRequestBody, content=card.replace("TITLE", "Patched")
        )
        im.message.patch(built(patch_message_request.PatchMessageRequest, message_id=sent, request_body=body))

    def on_click(data):
        said = f"{data.event.operator.open_id} {data.event.action.value['id']}"
        changed = {"type": "raw", "data": json.loads(card.replace("TITLE", "Clicked"))}
        return P2CardActionTriggerResponse({"toast": {"type": "info", "content": said}, "card": changed})

    handler = (
        EventDispatcherHandler.builder("", "")
        .register_p2_im_message_receive_v1(on_message)
        .register_p2_card_action_trigger(on_click)
        .build()
    )
    Connection(app_id, secret, event_handler=handler, domain=domain).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
