"""Each wire format as its providers speak it: what they refuse, and how they word a reply."""

import hashlib
import json
import re

from tests.models.caching import start_of
from tests.models.schema_rules import complaints
from tests.models.sdk_types import misfit

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 120, 100, 30
THOUGHT = "I need a tool. 需要工具。"
_VERTEX = "/projects/shop/locations/global"
# The field in which a provider gives its reasoning over Chat Completions, and takes it back.
_REASONING_FIELDS = {
    "deepseek": "reasoning_content",
    "kimi": "reasoning_content",
    "doubao": "reasoning_content",
    "vllm": "reasoning",
    "groq": "reasoning",
}


class Refused(Exception):
    """The provider would answer 400."""


def require(holds, complaint):
    if not holds:
        raise Refused(complaint)


def sign(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


class Dialect:
    def __init__(self, provider):
        self.provider = provider
        self.issued = set()  # calls that this provider made, as (name, arguments)

    def path_for(self, body):
        return self.path

    def check_types(self, body, kind):
        require(not (problem := misfit(body, kind)), problem)

    def check_tool(self, name, schema):
        self.check_name(name)
        require(schema.get("type") == "object", "a tool's schema must be an object")
        require(not (found := list(complaints(self.provider, schema))), f"{name}: {found}")

    def check_name(self, name):
        require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"bad tool name {name!r}")

    def check_arguments(self, text):
        try:
            require(isinstance(json.loads(text), dict), "arguments must be an object")
        except ValueError:
            raise Refused("arguments must be JSON") from None


def _signed_thought():
    return {"type": "reasoning.text", "index": 0, "text": THOUGHT, "signature": sign(THOUGHT)}


class Chat(Dialect):
    path = "/chat/completions"

    def turns_played(self, body):
        return sum(message["role"] == "assistant" for message in body["messages"])

    def check(self, body):
        from openai.types.chat import completion_create_params as params

        kind = (
            params.CompletionCreateParamsStreaming
            if body.get("stream")
            else params.CompletionCreateParamsNonStreaming
        )
        if self.provider == "openrouter":
            require("cache_control" in body, "Claude would cache nothing")
            body = {name: value for name, value in body.items() if name != "cache_control"}
        self.check_types(
            {**body, "messages": [self._standard(message) for message in body["messages"]]}, kind
        )
        official = self.provider in ("openai", "azure", "bedrock")
        require(("max_tokens" if official else "max_completion_tokens") not in body, "wrong output limit")
        require(body.get("stream") or "stream_options" not in body, "stream_options without a stream")
        require(body.get("tools") or not body.keys() & {"tools", "tool_choice"}, "a choice among no tools")
        for tool in body.get("tools", ()):
            self.check_tool(tool["function"]["name"], tool["function"]["parameters"])
        awaited = []
        for message in body["messages"]:
            if message["role"] == "tool":
                require(awaited and awaited.pop(0) == message["tool_call_id"], "a result without its call")
                continue
            require(not awaited, "a call without its result")
            require(message.get("content") or message.get("tool_calls"), "an empty message")
            if self.provider == "deepseek" and body.get("tools") and message["role"] == "assistant":
                require("reasoning_content" in message, "reasoning_content must be sent back")
            for block in message.get("reasoning_details", ()):
                require(block == _signed_thought(), "Invalid `signature` in `thinking` block")
            awaited = [self._check_call(message, call) for call in message.get("tool_calls", ())]
        require(not awaited, "a call without its result")

    def _standard(self, message):
        """The message less this provider's own fields. Those of any other stay, and are refused."""
        own = "reasoning_details" if self.provider == "openrouter" else _REASONING_FIELDS.get(self.provider)
        message = {name: value for name, value in message.items() if name != own}
        if self.provider == "gemini" and "tool_calls" in message:
            calls = message["tool_calls"]
            message["tool_calls"] = [
                {k: v for k, v in call.items() if k != "extra_content"} for call in calls
            ]
        return message

    def _check_call(self, message, call):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        self.check_name(name)
        self.check_arguments(arguments)
        require(call["id"], "a call has no id")
        own = (name, arguments) in self.issued
        if self.provider in ("openai", "azure"):
            require(len(call["id"]) <= 40, "a call's id is too long")
        if self.provider in ("deepseek", "kimi"):
            thought = message.get("reasoning_content")
            require(
                thought == THOUGHT if own else thought,
                "reasoning_content must be sent back",
            )
        if self.provider == "kimi":
            require(message.get("content", "absent"), "empty content beside calls")
            require(not own or re.fullmatch(rf"{name}:\d+", call["id"]), "a call's id was changed")
        if self.provider == "gemini":
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            valid = [sign(name)] if own else [sign(name), "skip_thought_signature_validator"]
            require(signature in valid, "a call lacks its thought_signature")
        return call["id"]

    def whole(self, reply, body):
        message = {"role": "assistant", "content": reply.text or None, "refusal": None, "annotations": []}
        if reply.calls:
            message["tool_calls"] = [self._call(call, at, body) for at, call in enumerate(reply.calls)]
            if field := _REASONING_FIELDS.get(self.provider):
                message[field] = THOUGHT
            if self.provider == "openrouter":
                message["reasoning_details"] = [_signed_thought()]
        elif self.provider == "deepseek":
            message["reasoning_content"] = ""
        finish = {"length": "length", "refusal": "content_filter"}.get(reply.stop, "stop")
        if finish == "stop" and reply.calls and self.provider not in ("gemini", "ollama"):
            finish = "tool_calls"
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        usage |= {
            "deepseek": {"prompt_cache_hit_tokens": CACHED_TOKENS},
            "kimi": {"cached_tokens": CACHED_TOKENS},
        }.get(self.provider, {"prompt_tokens_details": {"cached_tokens": CACHED_TOKENS}})
        return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}

    def _call(self, call, at, body):
        self.issued.add((call.name, call.arguments))
        call_id = {"kimi": f"{call.name}:{at}", "gemini": ""}.get(self.provider, f"call_{sign(body, at)}")
        written = {
            "id": call_id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        if self.provider == "gemini":
            written["extra_content"] = {"google": {"thought_signature": sign(call.name)}}
        return written

    def events(self, whole, body):
        [choice] = whole["choices"]
        if self.provider == "azure":
            yield {"choices": [], "prompt_filter_results": []}
            yield {"choices": [{"index": 0, "content_filter_results": {}}]}
        for delta in self._deltas(choice["message"]):
            yield {"choices": [{"index": 0, "delta": delta, "finish_reason": None}], "usage": None}
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield {"choices": [{**last, "usage": whole["usage"]} if self.provider == "kimi" else last]}
        if self.provider != "kimi" and body.get("stream_options", {}).get("include_usage"):
            yield {"choices": [], "usage": whole["usage"]}
        yield "[DONE]"

    def _deltas(self, message):
        yield {"role": "assistant", "content": ""}
        channel = {"channel": "analysis"} if self.provider == "groq" else {}
        for field in ("reasoning_content", "reasoning", "content"):
            yield from ({field: piece, **channel} for piece in pieces(message.get(field) or ""))
        for block in message.get("reasoning_details", ()):
            for piece in pieces(block["text"]):
                yield {"reasoning_details": [{**block, "text": piece, "signature": None}]}
            yield {"reasoning_details": [{**block, "text": ""}]}
        for at, call in enumerate(message.get("tool_calls", ())):
            if self.provider in ("ollama", "gemini"):
                yield {"tool_calls": [{**call, "index": 0} if self.provider == "ollama" else call]}
                continue
            function = call["function"]
            yield {"tool_calls": [{**call, "index": at, "function": {**function, "arguments": ""}}]}
            blank = {"id": "", "type": "function"} if self.provider == "qwen" else {}
            for piece in pieces("" if function["arguments"] == "{}" else function["arguments"]):
                yield {"tool_calls": [{"index": at, **blank, "function": {"arguments": piece}}]}


class Responses(Dialect):
    path = "/responses"

    def turns_played(self, body):
        ours = [
            item.get("role") not in ("user", "developer") and item.get("type") != "function_call_output"
            for item in body["input"]
        ]
        return sum(now and not before for before, now in zip([False, *ours], ours, strict=False))

    def check(self, body):
        from openai.types.responses import response_create_params as params

        self.check_types(
            body,
            params.ResponseCreateParamsStreaming
            if body.get("stream")
            else params.ResponseCreateParamsNonStreaming,
        )
        require(body.get("store") is False, "the conversation would be stored")
        for tool in body.get("tools", ()):
            self.check_tool(tool["name"], tool["parameters"])
            require(tool["strict"] is False, "strict mode needs every field required")
        awaited, seen, reasoned, loaded = set(), set(), set(), set()
        for item in body["input"]:
            if item.get("type") == "reasoning":
                require(item.get("encrypted_content") == sign(item["id"]), "The encrypted content is invalid")
                reasoned.add(item["id"].split("_")[1])
            elif "id" in item:
                require(item["id"].split("_")[1] in reasoned, "an item came without its reasoning item")
            if item.get("type") == "additional_tools":
                require(self.provider == "openai", "Invalid value: 'additional_tools'")
                require(not awaited, "a call without its result")
                for tool in item["tools"]:
                    self.check_tool(tool["name"], tool["parameters"])
                    loaded.add(tool["name"])
            elif item.get("type") == "function_call":
                require(("namespace" in item) == (item["name"] in loaded), "Missing namespace for a call")
                self.check_name(item["name"])
                self.check_arguments(item["arguments"])
                require(0 < len(item["call_id"]) <= 64 and item["call_id"] not in seen, "bad call_id")
                awaited.add(item["call_id"])
                seen.add(item["call_id"])
            elif item.get("type") == "function_call_output":
                require(item["call_id"] in awaited, "a result without its call")
                awaited.remove(item["call_id"])
        require(not awaited, "a call without its result")

    def whole(self, reply, body):
        turn, status = sign(body), "completed" if reply.stop == "done" else "incomplete"
        output = [
            {"type": "reasoning", "id": f"rs_{turn}", "summary": [], "encrypted_content": sign(f"rs_{turn}")}
        ]
        if self.provider == "azure" and "reasoning.encrypted_content" not in body.get("include", ()):
            del output[0]["encrypted_content"]
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}]
            phase = "commentary" if reply.calls else "final_answer"
            message = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": status}
            output.append({**message, "content": content, "phase": phase})
        for at, call in enumerate(reply.calls):
            ids = {"id": f"fc_{turn}_{at}", "call_id": f"call_{turn}{at}", "status": status}
            output.append({"type": "function_call", **ids, "name": call.name, "arguments": call.arguments})
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop)
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["input_tokens_details"] = {"cached_tokens": CACHED_TOKENS}
        details = reason and {"reason": reason}
        return {
            "status": status,
            "output": output,
            "incomplete_details": details,
            "usage": usage,
            "error": None,
        }

    def events(self, whole, body):
        def unfinished(item):
            return {**item, "encrypted_content": "partial"} if item["type"] == "reasoning" else item

        yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
        for item in whole["output"]:
            yield {"type": "response.output_item.added", "item": unfinished(item)}
            for piece in pieces(item["content"][0]["text"] if "content" in item else ""):
                yield {"type": "response.output_text.delta", "delta": piece}
            for piece in pieces(item.get("arguments", "")):
                yield {"type": "response.function_call_arguments.delta", "delta": piece}
            yield {"type": "response.output_item.done", "item": item}
        response = {**whole, "output": [unfinished(item) for item in whole["output"]]}
        yield {"type": f"response.{whole['status']}", "response": response}


class Messages(Dialect):
    path = "/messages"
    turns_played = Chat.turns_played

    def check(self, body):
        from anthropic.types import message_create_params as params

        self.check_types(
            body,
            params.MessageCreateParamsStreaming
            if body.get("stream")
            else params.MessageCreateParamsNonStreaming,
        )
        require(json.dumps(body).count('"cache_control": {') <= 4, "over four cache breakpoints")
        require(body.get("tool_choice", {}).get("type") != "tool", "tool_choice: forcing is not supported")
        for tool in body.get("tools", ()):
            self.check_tool(tool["name"], tool["input_schema"])
        awaited, seen = [], []
        for at, message in enumerate(body["messages"]):
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            require(blocks, "an empty message")
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(results == awaited, "each tool_use needs its tool_result in the next message")
            require(all("tool_use_id" in block for block in blocks[: len(results)]), "results go first")
            for block in blocks:
                self._check_block(block, body, at)
            awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
            seen += awaited
        require(not awaited, "a call without its result")
        require(len(seen) == len(set(seen)), "tool_use ids must be unique")

    def _check_block(self, block, body, at):
        if block["type"] == "text":
            require(block["text"].strip(), "an empty text block")
        if block["type"] == "thinking":
            require(
                block["signature"] == self._signature(body, at), "Invalid `signature` in `thinking` block"
            )
            require(block["thinking"] == "Let me see. 想一想。", "`thinking` blocks cannot be modified")
        if block["type"] == "tool_result" and isinstance(block["content"], list):
            deferred = {tool["name"] for tool in body["tools"] if tool.get("defer_loading")}
            named = {it["tool_name"] for it in block["content"] if it["type"] == "tool_reference"}
            require(named <= deferred, "a reference to no tool")
        if block["type"] == "tool_use":
            self.check_name(block["name"])
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "bad tool_use id")

    def _signature(self, body, at):
        return sign(start_of(body), body["messages"][:at])

    def whole(self, reply, body):
        signature = self._signature(body, len(body["messages"]))
        content = [{"type": "thinking", "thinking": "Let me see. 想一想。", "signature": signature}]
        content += [{"type": "text", "text": reply.text, "citations": None}] if reply.text else []
        for at, call in enumerate(reply.calls):
            try:
                arguments = json.loads(call.arguments)
            except ValueError:
                arguments = call.arguments if body.get("stream") else {}
            content.append(
                {"type": "tool_use", "id": f"toolu_{signature}{at}", "name": call.name, "input": arguments}
            )
        usual = "tool_use" if reply.calls else "end_turn"
        usage = {
            "input_tokens": 5,
            "cache_creation_input_tokens": INPUT_TOKENS - CACHED_TOKENS - 5,
            "cache_read_input_tokens": CACHED_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
        }
        stop_reason = {"length": "max_tokens", "refusal": "refusal"}.get(reply.stop, usual)
        return {"type": "message", "content": content, "stop_reason": stop_reason, "usage": usage}

    def events(self, whole, body):
        yield {
            "type": "message_start",
            "message": {"content": [], "usage": {**whole["usage"], "output_tokens": 1}},
        }
        yield {"type": "ping"}
        for index, block in enumerate(whole["content"]):
            streamed = {name: block[name] for name in ("text", "thinking", "signature") if name in block}
            start = {**block, **dict.fromkeys(streamed, "")}
            if arguments := block.get("input"):
                start["input"] = {}
                text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
                streamed["partial_json"] = text
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for name, text in streamed.items():
                kind = "input_json" if name == "partial_json" else name
                for piece in pieces(text):
                    yield {
                        "type": "content_block_delta",
                        "index": index,
                        "delta": {"type": f"{kind}_delta", name: piece},
                    }
            yield {"type": "content_block_stop", "index": index}
        usage = {"output_tokens": OUTPUT_TOKENS, "input_tokens": None}
        yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage}
        yield {"type": "message_stop"}


class VertexMessages(Messages):
    """The path names the model, and says whether to stream."""

    def check(self, body):
        require(body.get("anthropic_version") == "vertex-2023-10-16", "anthropic_version is required")
        require("model" not in body, "model: Extra inputs are not permitted")
        super().check(
            {name: value for name, value in body.items() if name != "anthropic_version"} | {"model": ""}
        )

    def path_for(self, body):
        method = "streamRawPredict" if body.get("stream") else "rawPredict"
        return f"{_VERTEX}/publishers/anthropic/models/claude-test:{method}"


class VertexChat(Chat):
    path = f"{_VERTEX}/endpoints/openapi/chat/completions"

    def check(self, body):
        require(body["model"].startswith("google/"), "the model must be written as publisher/model")
        super().check(body)


class Text(Chat):
    """A Chat Completions server whose model knows no tool calls, and writes them as text."""

    def check(self, body):
        super().check(body)
        require("tools" not in body, "this model does not support tools")
        require(all(message.keys() == {"role", "content"} for message in body["messages"]), "only text")

    def whole(self, reply, body):
        calls = ", ".join(f'{{"name": "{call.name}", "arguments": {call.arguments}}}' for call in reply.calls)
        text = f"{reply.text}\n<tool_call>[{calls}]</tool_call>" if calls else reply.text
        return super().whole(type(reply)(text, stop=reply.stop), body)
