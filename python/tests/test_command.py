import json
import shutil

import pytest

from shardgrad._command.conversations import segments_of

TURNS = [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Under ice."}]
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}|{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
SEGMENTS = [{"text": "u:Where?|a:", "train": False}, {"text": "Under ice.|", "train": True}]


@pytest.fixture
def train(python, tmp_path, fixtures):
    shutil.copytree(fixtures / "gpt2", tmp_path / "model")
    (tmp_path / "model" / "chat_template.jinja").write_text(TEMPLATE)

    def run(lines, ranks=0, encoding="utf-8"):
        (tmp_path / "data.jsonl").write_text(
            "\n".join(line and json.dumps(line) for line in lines), encoding
        )
        flags = "--model model --data=data.jsonl --steps 2 --global-batch 2 --hold-out 0 --metrics metrics --long-examples cut"
        return python("-m", "shardgrad", "train", *flags.split(), ranks=ranks)

    return run


def test_messages_train_as_their_segments_do(train, tmp_path, optional):
    optional("transformers")
    losses = []
    for line, encoding in [
        ({"segments": SEGMENTS}, "utf-8"),
        ({"id": 1, "messages": TURNS}, "utf-16"),
    ]:
        job = train(["", line, line], ranks=2, encoding=encoding)
        assert job.returncode == 0, job.stderr
        losses.append([json.loads(line)["loss"] for line in (tmp_path / "metrics").open()])
    assert losses[0] == losses[1]
    assert (
        "data.jsonl, line 3: it has no turn"
        in train([{"messages": TURNS}, "", {"messages": TURNS[:1]}]).stderr
    )


def test_a_run_is_drawn_with_its_name_as_text(train, python, tmp_path, optional):
    optional("matplotlib")
    assert train([{"segments": SEGMENTS}] * 2).returncode == 0
    name = r"_a$\b$.jsonl"
    (tmp_path / "metrics").rename(tmp_path / name)
    assert python("-m", "shardgrad", "plot", name, "--out", "run.svg").returncode == 0
    assert all(text in (tmp_path / "run.svg").read_text() for text in [name, "learning rate"])
    assert "line 1: it has no step" in python("-m", "shardgrad", "plot", "data.jsonl").stderr


def test_a_turn_may_be_in_parts_or_have_no_weight():
    def render(turns, add_generation_prompt=False):
        return "".join(turn["content"] for turn in turns)

    turns = [
        {"role": "assistant", "content": "no", "weight": 0},
        {"role": "assistant", "content": [{"type": "text", "text": "yes"}]},
    ]
    assert [one["text"] for one in segments_of(turns, render) if one["train"]] == ["yes"]
    with pytest.raises(ValueError, match="not text"):
        segments_of([{"role": "assistant"}], render)
