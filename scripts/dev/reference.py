"""What transformers computes for a model folder, in the form that `model_probe` writes too."""

from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from transformers import PreTrainedModel

Tensors = dict[str, Tensor]

STEPS = 10
LEARNING_RATE = 2e-5
PENALTY = 0.1
PROMPT = "The meaning of life is"
NEW_TOKENS = 20

SENTENCES = [
    "The tide went out at dawn and left the boats leaning in the mud, one against another.",
    "Nobody had wound the clock.",
    "She counted the coins twice, then pushed all of them back across the table.",
    "It rained for nine days, and on the tenth the river came in by the kitchen door.",
    "A dull film, and far too long!",
    "We'll take the early train; they've promised that it's never late.",
    "By noon the market smelled of oranges, diesel and wet rope.",
]

# Accents, CJK, emoji, runs of spaces, CRLF, control characters, added tokens and long words.
HARD_TEXTS = [
    "",
    "Café, naïve, Ångström; e\u0301 and É, İSTANBUL, ΟΔΟΣ, Straße",
    "你好，世界。日本語のテキスト and 한국어",
    "ok😀😀 👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f",
    "  two   three    four \t\n \u00a0\u3000 end   ",
    "one\r\ntwo\r\n\r\n  three\r\n",
    "I'll, WE'VE, it's 'tis 1,234.50 ½ ٣ $5+x^2 «quoted» — done…",
    "bell\x07 soft\u00adhyphen \u0085\u180e\ufffd zero\u200bwidth",
    "a<|endoftext|> b <|endoftext [MASK]x[mask] [SEP]",
    "the" * 33 + "t " + "the" * 33 + "th " + "é" * 100,
    *SENTENCES,
]


def is_classifier(folder: Path) -> bool:
    return "bert" in transformers.AutoConfig.from_pretrained(folder).model_type


def load_model(folder: Path) -> tuple[PreTrainedModel, dict[str, Any]]:
    """The model, with no dropout or fused attention, and what loading it left out."""
    kind: Any = transformers.AutoModelForCausalLM
    if is_classifier(folder):
        kind = transformers.AutoModelForSequenceClassification
    model, info = kind.from_pretrained(
        folder,
        dtype=torch.get_default_dtype(),
        attn_implementation="eager",
        output_loading_info=True,
    )
    return model.eval(), info


def make_inputs(folder: Path, model: PreTrainedModel) -> Tensors:
    """One batch of 4 rows for each step, with a prompt or the weights of a classifier's head."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    generator = torch.Generator().manual_seed(0)
    if not is_classifier(folder):
        ids = torch.tensor(tokenizer(" ".join(SENTENCES))["input_ids"])
        starts = torch.randint(len(ids) - 13, (STEPS, 4, 1), generator=generator)
        prompt = torch.tensor(tokenizer(PROMPT)["input_ids"])
        return {"ids": ids[starts + torch.arange(13)], "prompt": prompt}
    rows = tokenizer(SENTENCES, padding=True, truncation=True, max_length=16, return_tensors="pt")
    chosen = torch.randint(len(SENTENCES), (STEPS, 4), generator=generator)
    chosen[0, 0] = 1  # A short sentence, so that the gradients see padding.
    head = {n: p.detach().clone() for n, p in model.named_parameters() if "classifier" in n}
    return head | {
        "ids": rows["input_ids"][chosen],
        "mask": rows["attention_mask"][chosen].bool(),
        "labels": chosen % 2,
        "scales": torch.rand(STEPS, 4, generator=generator),
    }


def logits_of(model: PreTrainedModel, inputs: Tensors) -> Tensor:
    with torch.no_grad():
        if "mask" in inputs:
            return model(inputs["ids"][0], attention_mask=inputs["mask"][0]).logits
        return model(inputs["ids"][0, :, :-1]).logits


def padded_logits(model: PreTrainedModel, ids: Tensor) -> Tensor:
    """From input embeddings, with padding at the start, in the middle and at the end of a row."""
    mask = torch.ones_like(ids)
    mask[0, :3] = mask[1, 4:6] = mask[2, -2:] = 0
    positions = (torch.arange(ids.shape[1]) - mask.argmax(1, keepdim=True)).clamp(min=0)
    with torch.no_grad():
        embedded = model.get_input_embeddings()(ids)
        out = model(inputs_embeds=embedded, attention_mask=mask, position_ids=positions)
    return out.logits * mask[..., None]


def packed_logits(model: PreTrainedModel, ids: Tensor) -> Tensor:
    """Of one row that has all the others as its documents."""
    positions = torch.arange(ids.shape[1]).repeat(1, len(ids))
    with torch.no_grad():
        return model(ids.reshape(1, -1), position_ids=positions, use_cache=False).logits


def hidden_states(model: PreTrainedModel, inputs: Tensors) -> Tensor:
    """Of the first batch. An encoder that tells types of token apart gets both."""
    ids = inputs["ids"][0]
    mask = inputs["mask"][0] if "mask" in inputs else torch.ones_like(ids)
    types = {"token_type_ids": ids % 2} if model.config.model_type == "bert" else {}
    with torch.no_grad():
        states = model(ids, attention_mask=mask, output_hidden_states=True, **types).hidden_states
    return torch.stack(states) * mask[..., None]


def encoder_results(folder: Path, inputs: Tensors) -> Tensors:
    """What the folder gives with no head."""
    model, info = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.get_default_dtype(), output_loading_info=True
    )
    with torch.no_grad():
        out = model.eval()(inputs["ids"][0], attention_mask=inputs["mask"][0])
    results = {"encoded": out.last_hidden_state * inputs["mask"][0][..., None]}
    has_pooler = "pooler_output" in out and not info["missing_keys"]
    return results | ({"pooled": out.pooler_output} if has_pooler else {})


def next_token_loss(logits: Tensor, ids: Tensor) -> Tensor:
    """In float64: PyTorch's float32 sum over a vocabulary can move the gradients by 1e-3."""
    return F.cross_entropy(logits.flatten(0, 1).double(), ids[:, 1:].flatten())


def language_loss(model: PreTrainedModel, inputs: Tensors, step: int) -> Tensor:
    ids = inputs["ids"][step]
    return next_token_loss(model(ids[:, :-1]).logits, ids)


def penalised_loss(model: PreTrainedModel, ids: Tensor) -> Tensor:
    """With the mean over rows of the squared norm of a row's loss's gradient for its embeddings."""
    x = model.get_input_embeddings()(ids[:, :-1])
    loss = next_token_loss(model(inputs_embeds=x).logits, ids)
    (slope,) = torch.autograd.grad(loss * len(ids), x, create_graph=True)
    return loss + PENALTY * slope.square().sum() / len(ids)


def classifier_loss(model: PreTrainedModel, inputs: Tensors, step: int) -> Tensor:
    out = model(inputs["ids"][step], attention_mask=inputs["mask"][step], output_hidden_states=True)
    loss = F.binary_cross_entropy_with_logits(
        out.logits[:, 1], inputs["labels"][step].to(out.logits)
    )
    scaled = inputs["scales"][step, :, None, None] * out.hidden_states[0]
    (slope,) = torch.autograd.grad(
        model(inputs_embeds=scaled).logits.sum(), scaled, create_graph=True
    )
    return loss + PENALTY * (slope.norm(dim=1) - 1).square().mean()


def loss_of(model: PreTrainedModel, inputs: Tensors, step: int) -> Tensor:
    return (classifier_loss if "mask" in inputs else language_loss)(model, inputs, step)


def gradients(prefix: str, model: torch.nn.Module) -> Tensors:
    return {f"{prefix}.{n}": p.grad.clone() for n, p in model.named_parameters() if p.requires_grad}


def plain_layer_norm(x: Tensor, _shape: object, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt() * weight + bias


# A classifier's loss has a penalty, and the third derivative of PyTorch's own layer norm is wrong.
@mock.patch.object(F, "layer_norm", plain_layer_norm)
def hessian_times_weights(model: PreTrainedModel, inputs: Tensors) -> Tensors:
    names, weights = zip(*model.named_parameters(), strict=True)
    slopes = torch.autograd.grad(loss_of(model, inputs, 0), weights, create_graph=True)
    products = torch.autograd.grad(slopes, weights, [weight.detach() for weight in weights])
    return {f"hvp.{name}": product for name, product in zip(names, products, strict=True)}


def results_of(model: PreTrainedModel, inputs: Tensors) -> Tensors:
    """What tests/models/support/probe.h describes. It trains `model`."""
    results = {"logits": logits_of(model, inputs)} | hessian_times_weights(model, inputs)
    results["hidden"] = hidden_states(model, inputs)
    if "prompt" in inputs:
        results["packed_logits"] = packed_logits(model, inputs["ids"][0])
        results["padded_logits"] = padded_logits(model, inputs["ids"][0])
        results["greedy"] = greedy_ids(model, inputs["prompt"])[len(inputs["prompt"]) :]
        penalised_loss(model, inputs["ids"][0]).backward()
        results |= gradients("penalised", model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    losses = []
    for step in range(STEPS + ("prompt" in inputs)):
        optimizer.zero_grad()
        penalised = step == STEPS
        loss = (
            penalised_loss(model, inputs["ids"][0]) if penalised else loss_of(model, inputs, step)
        )
        loss.backward()
        if step == 0:
            results |= gradients("grad", model)
        optimizer.step()
        losses.append(loss.item())
    results["trained_logits"] = logits_of(model, inputs)
    return results | {"losses": torch.tensor(losses, dtype=torch.float64)}


def write_adapter(folder: Path, adapter: Path, inputs: Tensors, **options: object) -> Tensors:
    """Has PEFT write a random adapter for a model, and gives its logits and gradients."""
    task = "SEQ_CLS" if "mask" in inputs else "CAUSAL_LM"
    model, _ = load_model(folder)
    config = peft.LoraConfig(
        **{"r": 2, "lora_alpha": 3, "target_modules": "all-linear"} | options,
        task_type=task,
        fan_in_fan_out=model.config.model_type == "gpt2",
    )
    adapted: Any = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for name, parameter in adapted.named_parameters():
            if "lora_B" in name:
                parameter.normal_(std=len(parameter) ** -0.5 / 4)
    adapted.peft_config["default"].base_model_name_or_path = folder.name
    adapted.save_pretrained(adapter, save_embedding_layers=False)
    (adapter / "README.md").unlink()
    logits = logits_of(adapted, inputs)
    adapted(inputs["ids"][0][:, :-1]).logits[..., 1].mean().backward()
    slopes = gradients("adapter", adapted)
    return {"adapter_logits": logits} | {
        name.replace(".modules_to_save", "").replace(".default", ""): slope
        for name, slope in slopes.items()
    }


def adapted_logits(folder: Path, adapter: Path, inputs: Tensors) -> Tensor:
    adapted: Any = peft.PeftModel.from_pretrained(load_model(folder)[0], adapter)
    return logits_of(adapted.eval(), inputs)


def greedy_ids(model: PreTrainedModel, prompt: Tensor) -> Tensor:
    mask = torch.ones_like(prompt)[None]
    ids = model.generate(
        prompt[None], attention_mask=mask, do_sample=False, max_new_tokens=NEW_TOKENS
    )[0]
    ends = torch.tensor(model.generation_config.eos_token_id).flatten()
    return ids[:-1] if ids[-1] in ends else ids


def greedy_text(folder: Path, model: PreTrainedModel) -> str:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    ids = greedy_ids(model, torch.tensor(tokenizer(PROMPT)["input_ids"]))
    return str(tokenizer.decode(ids, skip_special_tokens=True))
