"""Build the small model that `test_llama_cpp.py` serves: `python build_gguf.py OUT.gguf`.

Needs the packages gguf, huggingface_hub, ml_dtypes and safetensors, and downloads 270 MB.
"""

import argparse
import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that the weights come in)
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The model's own template ignores tools. llama.cpp learns from this one how to parse a call.
CHAT_TEMPLATE = r"""
{%- macro turn(role, body) -%}
  {{- '<|im_start|>' ~ role ~ '\n' ~ body ~ '<|im_end|>\n' -}}
{%- endmacro -%}
{%- if tools -%}
  {{- turn('system', 'You can call these tools: ' ~ (tools | tojson)) -}}
{%- endif -%}
{%- for message in messages -%}
  {%- set body -%}
    {{- message.content or '' -}}
    {%- for call in message.tool_calls or [] -%}
      {{- '<tool_call>\n{"name": "' ~ call.function.name ~ '", "arguments": ' -}}
      {{- (call.function.arguments | tojson) ~ '}\n</tool_call>' -}}
    {%- endfor -%}
  {%- endset -%}
  {{- turn(message.role, body) -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant\n' -}}
{%- endif -%}
""".strip()


def download_json(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = download_json("tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        if heads := rotated.get(name.split(".")[-2]):
            # Rotary embeddings pair the two halves of a head here, and neighbours in llama.cpp.
            halves = weights.reshape(heads, 2, -1, config["hidden_size"])
            weights = halves.transpose(0, 2, 1, 3).reshape(weights.shape)
        # Eight bits, because 16-bit floats are very slow in builds for generic processors.
        kind = gguf.GGMLQuantizationType["F32" if weights.ndim == 1 else "Q8_0"]
        packed = gguf.quantize(weights.astype("float32"), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), packed, raw_dtype=kind)


def build(out):
    config = download_json("config.json")
    out.parent.mkdir(parents=True, exist_ok=True)
    # The tests take the file's presence to mean that it is whole.
    partial = out.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    for add in (add_shape, add_tokenizer, add_weights):
        add(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"Download {MODEL} and convert it to GGUF.")
    parser.add_argument("out", type=Path, metavar="OUT.gguf")
    build(parser.parse_args().out)
