"""A bot on DingTalk's official SDK, which runs in an environment of its own. It echoes what it is sent."""

import sys

PACKAGES = ["dingtalk-stream==0.24.3"]


def python():
    from benchmarks.environments import python_with

    return python_with("dingtalk-stream", PACKAGES)


def main(client_id, secret):
    """DINGTALK_OPENAPI_ENDPOINT names the stand-in."""
    import dingtalk_stream as sdk
    import requests

    class Client(sdk.DingTalkStreamClient):
        def get_host_ip(self):  # the SDK's own opens a socket toward a public address
            return "127.0.0.1"

        def upload_to_dingtalk(self, *_, **__):
            raise NotImplementedError("The SDK's own uploads to a fixed host.")

    class Messages(sdk.ChatbotHandler):
        async def process(self, callback):
            message = sdk.ChatbotMessage.from_dict(callback.data)
            [code] = message.get_image_list()
            picture = requests.get(self.get_image_download_url(code), timeout=10).text
            self.reply_markdown("Echo", " ".join([*message.get_text_list(), picture]), message)

            text = sdk.MarkdownCardInstance(client, message)
            text.create_and_deliver_card(text.card_template_id, text._get_card_data("**Text**"))

            card = sdk.MarkdownButtonCardInstance(
                client, sdk.reply_specified_single_chat(message.sender_staff_id)
            )
            card.set_title_and_logo("Title", "")
            card.card_instance_id = card.create_and_deliver_card(
                card.card_template_id, card._get_card_data("First", "")
            )
            card.update("Updated", [{"text": "Yes", "id": "b.1", "request": True}])
            return sdk.AckMessage.STATUS_OK, "OK"

    class Clicks(sdk.CallbackHandler):
        async def process(self, callback):
            click = sdk.CardCallbackMessage.from_dict(callback.data)
            [button] = click.content["cardPrivateData"]["actionIds"]
            return sdk.AckMessage.STATUS_OK, {
                "cardData": {"cardParamMap": {"tips": f"{click.user_id} {button}"}},
                "cardUpdateOptions": {"updateCardDataByKey": True},
            }

    client = Client(sdk.Credential(client_id, secret))
    client.register_callback_handler(sdk.ChatbotMessage.TOPIC, Messages())
    client.register_callback_handler(sdk.CallbackHandler.TOPIC_CARD_CALLBACK, Clicks())
    client.start_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
