"""Turn a publisher's safetensors into one quantised GGUF file, for the SmolLM2 and SmolLM3 families."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from edgewise.types.errors import AccessDenied

DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")

_Type = gguf.GGMLQuantizationType
_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way to split text by a name. A wrong one gives no error, only worse answers.
_SPLITTERS = {("Digits", "ByteLevel"): "smollm", (_LLAMA3_SPLIT, "ByteLevel"): "smaug-bpe"}
_FOUR_BITS_FROM = 1_000_000_000  # parameters; a smaller model loses too much at 4 bits
_ROWS = 4096  # quantised at a time, which bounds the memory used


class Checkpoint:
    """A folder as its publisher saved it. Making one needs only `DESCRIPTION`, and refuses what cannot convert."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.config = self._read("config.json")
        self.tokenizer = self._read("tokenizer.json")
        template = folder / "chat_template.jinja"
        self.template: Any = (
            template.read_text("utf-8")
            if template.exists()
            else self._read("tokenizer_config.json").get("chat_template")
        )
        if self.config.get("model_type") not in _ARCHITECTURES:
            raise self._refuse(f"its architecture is {self.config.get('model_type')!r}")
        if unsupported := [key for key in ("rope_scaling", "quantization_config") if self.config.get(key)]:
            raise self._refuse(f"it uses {unsupported[0]}")
        if not isinstance(self.template, str):
            raise self._refuse("it has no chat template")
        steps = (self.tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
        splitter = _SPLITTERS.get(tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps))
        if splitter is None:
            raise self._refuse("its tokenizer is of another kind")
        self.splitter = splitter

    def convert(self, target: Path) -> None:
        architecture = _ARCHITECTURES[self.config["model_type"]]
        names = gguf.get_tensor_name_map(architecture, self.config["num_hidden_layers"])
        tensors: dict[str, LocalTensor] = {}
        for shard in sorted(self.folder.glob("*.safetensors")):
            for key, tensor in SafetensorsLocal(shard).tensors.items():
                name = names.get_name(key, try_suffixes=(".weight",))
                if name is None or tensor.dtype not in ("BF16", "F16", "F32"):
                    raise self._refuse(f"it has the {tensor.dtype} tensor {key}")
                tensors[name] = tensor
        large = sum(int(np.prod(tensor.shape)) for tensor in tensors.values()) >= _FOUR_BITS_FROM
        kinds = {name: _precision(name, tensor, large) for name, tensor in tensors.items()}

        writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
        self._describe_network(writer)
        self._describe_tokenizer(writer)
        for name, tensor in tensors.items():
            size = int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kinds[name])))
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kinds[name])
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name, tensor in track(tensors.items(), "Converting", console=Console(stderr=True)):
                writer.write_tensor_data(_quantise(self._in_llama_order(name, _load(tensor)), kinds[name]))
        finally:
            writer.close()

    def _describe_network(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        writer.add_name(self.name)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])

    def _describe_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        size, model = self.config["vocab_size"], self.tokenizer["model"]
        texts, kinds = [f"[PAD{index}]" for index in range(size)], [gguf.TokenType.UNUSED] * size
        for text, index in model["vocab"].items():
            texts[index], kinds[index] = text, gguf.TokenType.NORMAL
        for token in self.tokenizer["added_tokens"]:
            texts[token["id"]] = token["content"]
            kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self.splitter)
        writer.add_token_list(texts)
        writer.add_token_types(kinds)
        writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]])
        writer.add_bos_token_id(self.config["bos_token_id"])
        writer.add_eos_token_id(int(np.ravel(self.config["eos_token_id"])[-1]))
        writer.add_add_bos_token(False)
        writer.add_chat_template(self.template)

    def _in_llama_order(self, name: str, weights: NDArray[Any]) -> NDArray[Any]:
        """The publisher stores each head's rotary halves one after the other; llama.cpp interleaves them."""
        key = {"attn_q": "num_attention_heads", "attn_k": "num_key_value_heads"}.get(name.split(".")[-2])
        if key is None:
            return weights
        return weights.reshape(self.config[key], 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)

    def _read(self, file: str) -> dict[str, Any]:
        path = self.folder / file
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _refuse(self, reason: str) -> AccessDenied:
        return AccessDenied(
            f"Cannot convert {self.name}: {reason}. edgewise converts the SmolLM2 and SmolLM3 chat models. "
            "For another model, name a GGUF file: local:path/to/file.gguf or local:owner/repo/file.gguf."
        )


def _precision(name: str, tensor: LocalTensor, large: bool) -> _Type:
    if len(tensor.shape) == 1:
        return _Type.F32
    return _Type.Q4_0 if large and name.startswith("blk.") else _Type.Q8_0


def _load(tensor: LocalTensor) -> NDArray[Any]:
    """numpy has no bfloat16, so those weights stay as their 16 bits until they are widened."""
    dtype = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}[tensor.dtype]
    return np.asarray(tensor.mmap_bytes()).view(dtype).reshape(tensor.shape)


def _quantise(weights: NDArray[Any], kind: _Type) -> NDArray[Any]:
    parts = []
    for start in range(0, len(weights), _ROWS):
        rows = weights[start : start + _ROWS]
        wide = (rows.astype(np.uint32) << 16).view(np.float32) if rows.dtype == np.uint16 else rows.astype(np.float32)
        parts.append(gguf.quantize(wide, kind))
    return np.concatenate(parts)
