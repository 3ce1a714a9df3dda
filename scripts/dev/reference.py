"""What transformers computes for a model folder, in the form that `model_probe` writes too."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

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
    return bool(transformers.AutoConfig.from_pretrained(folder).model_type == "distilbert")


def load_model(folder: Path) -> tuple[PreTrainedModel, dict[str, Any]]:
    """The model, with no dropout or fused attention, and what loading it left out."""
    kind: Any = transformers.AutoModelForCausalLM
    if is_classifier(folder):
        kind = transformers.AutoModelForSequenceClassification
    model, info = kind.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    return model.eval(), info


def make_inputs(folder: Path, model: PreTrainedModel) -> Tensors:
    """One batch of 4 rows for each step and, for a classifier, the weights of its head."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    generator = torch.Generator().manual_seed(0)
    if not is_classifier(folder):
        ids = torch.tensor(tokenizer(" ".join(SENTENCES))["input_ids"])
        starts = torch.randint(len(ids) - 13, (STEPS, 4, 1), generator=generator)
        return {"ids": ids[starts + torch.arange(13)]}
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


def language_loss(model: PreTrainedModel, inputs: Tensors, step: int) -> Tensor:
    ids = inputs["ids"][step]
    return F.cross_entropy(model(ids[:, :-1]).logits.flatten(0, 1), ids[:, 1:].flatten())


def classifier_loss(model: PreTrainedModel, inputs: Tensors, step: int) -> Tensor:
    out = model(inputs["ids"][step], attention_mask=inputs["mask"][step], output_hidden_states=True)
    loss = F.binary_cross_entropy_with_logits(out.logits[:, 1], inputs["labels"][step].float())
    scaled = inputs["scales"][step, :, None, None] * out.hidden_states[0]
    (slope,) = torch.autograd.grad(
        model(inputs_embeds=scaled).logits.sum(), scaled, create_graph=True
    )
    return loss + PENALTY * (slope.norm(dim=1) - 1).square().mean()


def results_of(model: PreTrainedModel, inputs: Tensors) -> Tensors:
    """The first batch's logits and gradients, and the losses of training, which changes `model`."""
    loss_of: Callable[..., Tensor] = classifier_loss if "mask" in inputs else language_loss
    results = {"logits": logits_of(model, inputs)}
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model, inputs, step)
        loss.backward()
        if step == 0:
            results |= {f"grad.{n}": p.grad.clone() for n, p in model.named_parameters()}
        optimizer.step()
        losses.append(loss.item())
    return results | {"losses": torch.tensor(losses, dtype=torch.float64)}


def greedy_text(folder: Path, model: PreTrainedModel) -> str:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS, pad_token_id=0)
    return str(tokenizer.decode(ids[0], skip_special_tokens=True))
