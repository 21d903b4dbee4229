"""A loopback server that speaks OpenAI's chat completions, and misbehaves on request."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


class Provider(ThreadingHTTPServer):
    """Each request gets `reply(request)`: an HTTP status, a text, {"tool": name}, or half a stream.

    A tool's call may have "arguments", and {"text": text, "finish": reason} ends for another reason than "stop".
    "torn" drops the connection in mid-stream, and "cut" ends the body properly but early.
    """

    def __init__(self, reply):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.requests = reply, []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    @classmethod
    def replying(cls, *replies):
        remaining = iter(replies)
        return cls(lambda request: next(remaining))

    def model(self, key="none", name="loopback", kind=OpenAIChatModel):
        return kind(name, provider=OpenAIProvider(base_url=self.url, api_key=key))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        reply = self.server.reply(request)
        if isinstance(reply, int):
            error = {"error": {"message": f"no luck with {self.headers['Authorization']}"}}
            self._send(reply, "application/json", json.dumps(error))
        elif request.get("stream"):
            self._send(200, "text/event-stream", "".join(_events(reply)), missing=100 * (reply == "torn"))
        else:
            choice = {"message": {"role": "assistant", **_message(reply)}, "finish_reason": _finish_reason(reply)}
            whole = _completion("chat.completion", choice, usage=_USAGE)
            self._send(200, "application/json", whole, missing=100 * (reply == "torn"))

    def _send(self, status, kind, text, missing=0):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body) + missing)
        self.send_header("Retry-After-Ms", 1)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


_USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


def _message(reply):
    if isinstance(reply, str):
        return {"content": reply}
    if "tool" not in reply:
        return {"content": reply["text"]}
    function = {"name": reply["tool"], "arguments": reply.get("arguments", "{}")}
    return {"tool_calls": [{"index": 0, "id": "call-1", "type": "function", "function": function}]}


def _finish_reason(reply):
    return "stop" if isinstance(reply, str) else reply.get("finish", "tool_calls")


def _events(reply):
    yield f"data: {_completion('chat.completion.chunk', {'delta': _message(reply)})}\n\n"
    if reply not in ("torn", "cut"):
        end = {"delta": {}, "finish_reason": _finish_reason(reply)}
        yield f"data: {_completion('chat.completion.chunk', end, usage=_USAGE)}\n\ndata: [DONE]\n\n"


def _completion(kind, choice, **more):
    choices = [{"index": 0, **choice}]
    return json.dumps({"id": "1", "object": kind, "created": 1, "model": "loopback", "choices": choices, **more})
