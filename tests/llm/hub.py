"""A stand-in for the model hub, on loopback, and the environment of a machine that has never run recray."""

import hashlib
import json
import os
import re
import string
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

COMMIT = "1" * 40
ROUTE = re.compile(r"(/api/models)?/(Qwen/Qwen2\.5-[^/]+)(?:/(\w+)/[^/]+(?:/(.+))?)?")
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
# As Qwen3's, this template lets the model think unless it is told not to.
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


def write_small_qwen(folder):
    """A two-layer Qwen2 model with seeded random weights, in the files that Qwen2.5 comes in. Nothing is downloaded."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import Qwen2Config, Qwen2ForCausalLM

    folder, space = Path(folder), "\u0120"
    merges = [(space, letter) for letter in string.ascii_letters]
    merges += [(first, second) for first in string.ascii_lowercase for second in "aeiounrst"]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges), *SPECIAL_TOKENS]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    config = Qwen2Config(
        vocab_size=len(tokens),
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=4096,
        initializer_range=0.1,
        eos_token_id=vocabulary["<|im_end|>"],
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        Qwen2ForCausalLM(config).save_pretrained(folder)

    tokeniser = Tokenizer(models.BPE(vocabulary, merges))
    tokeniser.pre_tokenizer, tokeniser.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokeniser.add_special_tokens(SPECIAL_TOKENS)
    tokeniser.save(str(folder / "tokenizer.json"))
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{first} {second}\n" for first, second in merges))
    described = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(described))
    return folder


class StandInHub(ThreadingHTTPServer):
    """Serves the files of `folder` under every Qwen2.5 name. `downloads` lists each (name, file) that was fetched."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        self.downloads, self.requests = [], 0

    def new_machine(self, home):
        """The environment of a process with empty model and compile caches under `home`, that knows only this hub."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "TRANSFORMERS_"))}
        return kept | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(Path(home) / "huggingface"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NUMBA_CACHE_DIR": str(Path(home) / "numba"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


def _etag(content):
    return hashlib.sha1(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send(self, status, content=b"{}", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(content), "X_Repo_Commit": COMMIT}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def do_GET(self):
        self.server.requests += 1
        files = self.server.files
        found = ROUTE.fullmatch(urlsplit(self.path).path)
        if not found:
            return self.send(404, X_Error_Code="RepoNotFound")
        api, name, route, file = found.groups()
        if api and route == "tree" and not file:
            listing = [{"type": "file", "path": n, "size": len(c), "oid": _etag(c)} for n, c in files.items()]
            return self.send(200, json.dumps(listing).encode())
        if api and route != "tree":
            described = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            return self.send(200, json.dumps(described).encode())
        if file not in files:
            return self.send(404, X_Error_Code="EntryNotFound")
        if self.command == "GET":
            self.server.downloads.append((name, file))
        self.send(200, files[file], ETag=f'"{_etag(files[file])}"')

    do_HEAD = do_GET
