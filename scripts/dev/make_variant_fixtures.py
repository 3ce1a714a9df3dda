#!/usr/bin/env python3
"""Writes tests/samples/fixtures/variants: rotary scalings and adapters of the tiny models there,
with the logits that transformers and PEFT give for them.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import peft
import reference
import torch
import transformers
from safetensors.torch import save_file

FIXTURES = Path(__file__).parents[2] / "tests" / "samples" / "fixtures"
VARIANTS = FIXTURES / "variants"
FIRST = "original_max_position_embeddings"
ROPES: dict[str, dict[str, Any]] = {
    "linear": {"rope_type": "linear", "factor": 2.0},
    "dynamic": {"rope_type": "dynamic", "factor": 3.0},
    "yarn": {"rope_type": "yarn", "factor": 4.0, FIRST: 32},
    "yarn_ramp": {"rope_type": "yarn", "factor": 2.0, "beta_fast": 4.0, "truncate": False},
    "yarn_gain": {"rope_type": "yarn", "factor": 2.0, "mscale": 3.0, "mscale_all_dim": 0.5},
}
# Each name starts with that of its base.
ADAPTERS: dict[str, dict[str, Any]] = {
    "gpt2-head": {"target_modules": ["c_fc", "lm_head"]},
    "gpt2-olora": {"target_modules": ["c_attn"], "init_lora_weights": "olora"},
    "llama-copies": {"modules_to_save": ["lm_head", "input_layernorm"]},
    "llama-embeddings": {"modules_to_save": ["embed_tokens"]},
    "llama-excluded": {"target_modules": ["up_proj"], "exclude_modules": r".*\.0\..*"},
    "llama-pissa": {
        "target_modules": ["q_proj", "down_proj"],
        "init_lora_weights": "pissa",
        "use_rslora": True,
    },
    "llama-resized": {"modules_to_save": ["lm_head"]},
}


def last_logits(model: torch.nn.Module, length: int) -> torch.Tensor:
    with torch.no_grad():
        logits: torch.Tensor = model.eval()(torch.arange(length)[None]).logits
    return logits[0, -1, :40].contiguous()


def write_adapter(name: str, options: dict[str, Any]) -> torch.Tensor:
    base = FIXTURES / name.split("-")[0]
    config = peft.LoraConfig(
        **{"r": 2, "lora_alpha": 3, "target_modules": ["v_proj"]} | options, task_type="CAUSAL_LM"
    )

    def load() -> transformers.PreTrainedModel:
        model, _ = reference.load_model(base)
        if name.endswith("resized"):
            model.resize_token_embeddings(50)
        return model

    model: Any = peft.get_peft_model(load(), config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    model.peft_config["default"].base_model_name_or_path = base.name
    model.save_pretrained(VARIANTS / name, save_embedding_layers=name.endswith(("head", "resized")))
    (VARIANTS / name / "README.md").unlink()
    loaded = peft.PeftModel.from_pretrained(load(), VARIANTS / name)
    return last_logits(loaded, 10)


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(VARIANTS, ignore_errors=True)
    logits = {name: write_adapter(name, options) for name, options in ADAPTERS.items()}
    for name, rope in ROPES.items():
        parameters = rope | {"rope_theta": 30.0}
        (VARIANTS / f"{name}.json").write_text(json.dumps(parameters) + "\n")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            FIXTURES / "llama", rope_parameters=parameters
        )
        logits[name] = last_logits(model, 70)
    save_file(logits, VARIANTS / "expected.safetensors")


if __name__ == "__main__":
    main()
