# /// script
# dependencies = ["gguf>=0.17", "huggingface-hub>=0.30", "numpy>=2", "safetensors>=0.5"]
# ///
"""Downloads SmolLM2-135M-Instruct from its publisher and writes it in llama.cpp's format.

    uv run examples/smollm_to_gguf.py smollm.gguf

llama.cpp's own converter takes any model, but needs PyTorch, which is several times the size of this one.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
import safetensors
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name):
    return Path(hf_hub_download(REPOSITORY, name))


def describe_network(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokenizer(writer):
    tokenizer = json.loads(download("tokenizer.json").read_bytes())
    config = json.loads(download("tokenizer_config.json").read_bytes())
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(ids[config["bos_token"]])
    writer.add_eos_token_id(ids[config["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(config["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in safetensors.deserialize(download("model.safetensors").read_bytes()):
        assert tensor["dtype"] == "BF16"
        weights = gguf.dequantize(numpy.frombuffer(tensor["data"], numpy.uint8), gguf.GGMLQuantizationType.BF16)
        weights = weights.reshape(tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves, of a head
            weights = weights.reshape(-1, 2, head_size // 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)


def main(target):
    unfinished = target.with_suffix(".part")
    config = json.loads(download("config.json").read_bytes())
    writer = gguf.GGUFWriter(unfinished, "llama")
    describe_network(writer, config)
    describe_tokenizer(writer)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
