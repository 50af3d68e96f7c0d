// A bot on WeCom's official Node SDK. It echoes what it is sent, and ends when it is evicted.
const { WSClient } = require("@wecom/aibot-node-sdk");

const [wsUrl, botId, secret, cards] = process.argv.slice(2);
const [card, clicked] = JSON.parse(cards);
const logger = { debug() {}, info() {}, warn: console.error, error: console.error };
const client = new WSClient({ wsUrl, botId, secret, logger });

client.on("message.text", async (frame) => {
  const { text, quote, chatid, from } = frame.body;
  await client.replyStream(frame, "stream-1", text.content, true);
  const { buffer, filename } = await client.downloadFile(quote.file.url, quote.file.aeskey);
  const { media_id } = await client.uploadMedia(buffer, { type: "file", filename });
  await client.sendMediaMessage(from.userid, "file", media_id);
  await client.sendMessage(chatid, { msgtype: "markdown", markdown: { content: "**Pushed**" } });
  await client.sendMessage(from.userid, { msgtype: "template_card", template_card: card });
});
client.on("event.template_card_event", (frame) => {
  const { from, event } = frame.body;
  const said = `${from.userid} ${event.template_card_event.event_key}`;
  return client.updateTemplateCard(frame, { ...clicked, sub_title_text: said });
});
client.on("event.disconnected_event", () => process.exit(7 + client.wsManager.missedPongCount));
client.on("authenticated", () => client.wsManager.sendHeartbeat()); // rather than in 30 s
client.connect();
