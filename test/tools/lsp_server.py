# RUN: %python %s
"""braid-lsp-server answers an editor about Braid's ops."""

import json
import re
import subprocess

URI = "file:///project/model.mlir"
GOOD = """func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %p = braid.softmax %x dimension = 0 : tensor<4xf32> -> tensor<4xf32>
  return %p : tensor<4xf32>
}"""


def at(line, character):
    return {"textDocument": {"uri": URI}, "position": {"line": line, "character": character}}


def frame(method, params, number=None):
    message = {"jsonrpc": "2.0", "method": method, "params": params}
    text = json.dumps(message if number is None else message | {"id": number})
    return f"Content-Length: {len(text)}\r\n\r\n{text}"


def change(text, version):
    document = {"uri": URI, "version": version}
    return frame(
        "textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]}
    )


opened = {"uri": URI, "languageId": "mlir", "version": 1, "text": GOOD}
conversation = [
    frame("initialize", {"capabilities": {}}, 0),
    frame("textDocument/didOpen", {"textDocument": opened}),
    frame("textDocument/hover", at(1, 12), 1),
    frame("textDocument/definition", at(2, 10), 2),
    change(GOOD.replace("dimension = 0", "dimension = 3"), 2),
    change(GOOD.replace("softmax", " "), 3),
    frame("textDocument/completion", at(1, 13), 3),
    frame("shutdown", None, 4),
    frame("exit", None),
]
output = subprocess.run(
    ["braid-lsp-server"], input="".join(conversation).encode(), stdout=subprocess.PIPE, check=True
).stdout
messages = [json.loads(text) for text in re.split(rb"Content-Length: \d+\r\n\r\n", output)[1:]]
answers = {message["id"]: message["result"] for message in messages if "id" in message}
before, after, _ = (message["params"]["diagnostics"] for message in messages if "id" not in message)

assert "braid.softmax" in answers[1]["contents"]["value"]
assert answers[2][0]["range"]["start"] == {"line": 1, "character": 2}
assert {"chain", "ragged.map"} <= {item["label"] for item in answers[3]["items"]}
assert before == []
assert "'braid.softmax' op" in after[0]["message"]
assert after[0]["range"]["start"]["line"] == 1
