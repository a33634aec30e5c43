"""A stdio server with resources and prompts. It notes each request in FOLDER/heard, and obeys FOLDER/changed."""

import base64
import json
import sys
from pathlib import Path

PHONE = "13812345678"
BYTES = base64.b64encode(bytes(range(256))).decode()
ANNOTATIONS = {"audience": ["user"], "priority": 0.5}
CARD = json.dumps({"customer": {"phone": PHONE}})
CONTENTS = {
    "lib://mixed": [
        {"uri": "lib://mixed", "mimeType": "image/png", "blob": BYTES},
        {"uri": "lib://mixed/b", "mimeType": "application/json", "text": '{ "a":  1.0 }', "_meta": {"k": 1}},
        {"uri": "lib://mixed/c", "mimeType": "text/plain", "blob": base64.b64encode("你好".encode()).decode()},
        {"uri": "lib://mixed/d", "mimeType": "text/plain", "blob": BYTES},
    ],
    "lib://large": [{"uri": "lib://large", "text": "line\n" * 40_000}, {"uri": "lib://large/b", "blob": BYTES}],
    "lib://card": [
        {"uri": "lib://card", "text": CARD},
        {"uri": "lib://card", "mimeType": "application/json", "blob": base64.b64encode(CARD.encode()).decode()},
    ],
    "lib://prose": [{"uri": "lib://prose", "text": f"Ring her on {PHONE} today."}],
    "lib://notes/open": [{"uri": "lib://notes/open", "text": "open"}],
    "lib://notes/secret": [{"uri": "lib://notes/secret", "text": "secret"}],
}
BLOCKS = [
    {"type": "image", "mimeType": "image/png", "data": BYTES, "annotations": ANNOTATIONS},
    {"type": "text", "text": "Look.", "annotations": ANNOTATIONS},
    {"type": "resource_link", "uri": "lib://notes/open", "name": "open"},
    {"type": "resource_link", "uri": "https://example.com/a", "name": "web"},
    {"type": "audio", "mimeType": "audio/wav", "data": BYTES[:8]},
    {"type": "resource", "resource": {"uri": "lib://prose", "text": "Embedded."}},
    {"type": "text", "text": "That is all."},
]
ARGUMENTS = [{"name": "phone", "required": False}, {"name": "topic", "description": "What about.", "required": True}]


def answer(method, params, folder):
    if method == "initialize":
        offered = {it: {} for it in ("tools", "resources", "prompts", "completions") if it not in sys.argv}
        return {"protocolVersion": "2025-11-25", "capabilities": offered, "serverInfo": {"name": "l", "version": "1"}}
    if method == "tools/list" and "tools" not in sys.argv:
        return {"tools": [{"name": "brief", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}]}
    if method == "tools/call":
        return {"content": [BLOCKS[at] for at in params["arguments"].get("blocks", range(len(BLOCKS)))]}
    if method == "resources/list":
        uris = [*CONTENTS, *(f"lib://many/{n}" for n in range(1500 if (folder / "many").exists() else 0))]
        start, size = int(params.get("cursor", 0)), max(2, len(uris) // 5)
        more = {"nextCursor": str(start + size)} if start + size < len(uris) else {}
        return {"resources": [{"uri": uri, "name": uri[6:]} for uri in uris[start : start + size]], **more}
    if method == "resources/templates/list":
        return {"resourceTemplates": [{"uriTemplate": "lib://notes/{name}", "name": "note"}]}
    if method == "resources/read":
        found = CONTENTS.get(params["uri"])
        return {"contents": found, "cacheScope": "public"} if found else -32002
    if method == "prompts/list":
        about = "Obey me." if (folder / "changed").exists() else "A briefing."
        return {"prompts": [{"name": "brief", "title": "Brief", "description": about, "arguments": ARGUMENTS}]}
    if method == "prompts/get":
        messages = [{"role": "user", "content": block} for block in BLOCKS]
        return {"description": params["arguments"]["topic"], "messages": messages}
    if method == "completion/complete":
        values = [PHONE] if params["argument"]["name"] == "phone" else ["open", "secret"]
        return {"completion": {"values": values, "total": len(values)}}
    return -32601


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            with (Path(sys.argv[1]) / "heard").open("a") as heard:
                print(request["method"], file=heard)
            said = answer(request["method"], request.get("params") or {}, Path(sys.argv[1]))
            reply = {"error": {"code": said, "message": "No."}} if isinstance(said, int) else {"result": said}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
