"""A model hub on loopback, serving a tiny model with random weights in its publisher's format."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from gguf.vocab import bytes_to_unicode

COMMIT = "c" * 40
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant\n"
)


def tiny_model(**changes):
    width, vocab = 64, [*bytes_to_unicode().values(), "ab", "<|im_start|>", "<|im_end|>"]
    config = {
        "model_type": "llama",
        "vocab_size": len(vocab),
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000,
        "bos_token_id": len(vocab) - 2,
        "eos_token_id": len(vocab) - 1,
    }
    tokenizer = {
        "model": {"vocab": {text: index for index, text in enumerate(vocab)}, "merges": ["a b"]},
        "added_tokens": [{"id": vocab.index(text), "content": text, "special": True} for text in vocab[-2:]],
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
    }
    shapes = {"embed_tokens": (len(vocab), width), "norm": (width,)}
    shapes |= {f"layers.0.{name}_layernorm": (width,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (width, width) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (width, width) for name in ("gate", "up", "down")}
    return {
        "config.json": json.dumps(config | changes).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "chat_template.jinja": TEMPLATE.encode(),
        "model.safetensors": _safetensors(shapes),
    }


def _safetensors(shapes):
    random, header, data = np.random.default_rng(0), {}, b""
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32).tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


class Hub(ThreadingHTTPServer):
    """Clear `flowing` to stall each download of weights halfway; `stalled` is then set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {"acme/tiny": tiny_model()}
        self.requests = []
        self.flowing, self.stalled = threading.Event(), threading.Event()
        self.flowing.set()

    def downloads(self, file):
        return self.requests.count(("GET", file))

    def handle_error(self, request, client_address):
        """Tests kill their clients."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        files, file = hub.repos.get(f"{owner}/{name}"), "/".join(rest[2:])
        hub.requests.append((self.command, file))
        if files is None:
            self.send_error(404)
            return
        listing = {"id": f"{owner}/{name}", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        body = files[file] if file else json.dumps(listing).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if file.endswith(".safetensors") and not hub.flowing.is_set():
                hub.stalled.set()
                hub.flowing.wait(60)
            self.wfile.write(body[len(body) // 2 :])

    do_HEAD = do_GET

    def log_message(self, *args):
        pass
