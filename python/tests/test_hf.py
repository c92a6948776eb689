import json
import math
from importlib import resources

import pyarrow
import pyarrow.parquet
import pytest
import torch
import transformers
from conftest import flat, on_ranks, torchrun

import shardctl
from shardctl.hf import Loader, Tokenize

TAGGED = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    "{% endgeneration %}{% else %}{{ m.content }}{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}"
)
TURNS = [("system", "Be brief."), ("user", "2+2?"), ("assistant", "Four, 四."), ("user", "Sure?"), ("assistant", "Yes")]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]


@pytest.fixture(scope="module")
def tokenizer(tokenizer_folder):
    return transformers.AutoTokenizer.from_pretrained(tokenizer_folder)


def chat_of(number):
    turns = [("user", f"Count to {number}"), ("assistant", " ".join(map(str, range(number % 11 + 1))))]
    return [{"role": role, "content": content} for role, content in turns * (1 + number % 2)]


def tokenized(folder, tokenizer, rows, name="rows"):
    (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    shardctl.precompute(folder / f"{name}.jsonl", folder / name, Tokenize(tokenizer))
    return folder / name


@pytest.fixture(scope="module")
def chats(tmp_path_factory, tokenizer):
    return tokenized(tmp_path_factory.mktemp("chats"), tokenizer, ({"messages": chat_of(n), "n": n} for n in range(45)))


def learnt(tokenizer, fields):
    ids, labels = fields["input_ids.npy"], fields["labels.npy"]
    assert ((labels == ids) | (labels == -100)).all()
    return tokenizer.decode(ids[labels >= 0])


@pytest.mark.parametrize("template", [None, TAGGED])
def test_every_layout_of_a_chat_learns_the_answers_and_their_ends(tokenizer, template):
    sharegpt = [{"from": {"user": "human", "assistant": "gpt"}.get(role, role), "value": text} for role, text in TURNS]
    pairs = [{"user": TURNS[at][1], "assistant": TURNS[at + 1][1], "source": "x"} for at in (1, 3)]
    for row, messages, options in [
        ({"messages": MESSAGES, "prompt": "2+2?"}, MESSAGES, {}),
        ({"conversations": sharegpt}, MESSAGES, {}),
        ({"texts": pairs}, MESSAGES[1:], {}),
        ({"dialog": json.dumps(MESSAGES)}, MESSAGES, {"chat": "dialog"}),
    ]:
        fields = Tokenize(tokenizer, chat_template=template, **options)({"json": {**row, "id": 7}, "png": b"x"})
        wanted = tokenizer.apply_chat_template(messages, chat_template=template)["input_ids"]
        assert (fields["input_ids.npy"].tolist(), fields["json"]["id"], fields["png"]) == (wanted, 7, b"x")
        assert learnt(tokenizer, fields) == "Four, 四.<|im_end|>Yes<|im_end|>"


def template_of(model):
    return (resources.files("trl") / f"chat_templates/{model}.jinja").read_text()


def text_of(tokenizer, model, row):
    return tokenizer.decode(Tokenize(tokenizer, chat_template=template_of(model))({"json": row})["input_ids.npy"])


def sharegpt_of(*turns):
    return {"conversations": [{"from": speaker, "value": value} for speaker, value in turns]}


def call_of(name, **arguments):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def test_sharegpts_system_calls_and_speakers(tokenizer):
    call = "function_call", '{"name": "add", "arguments": {"a": 2}}'
    row = sharegpt_of(("human", "2+2?"), call, ("observation", "4"), ("chatgpt", "Yes")) | {"system": "Be brief."}
    messages = [*MESSAGES[:2], call_of("add", a=2), {"role": "tool", "content": "4"}, MESSAGES[4]]
    for model in "qwen2_5", "llama3_1":
        wanted = tokenizer.apply_chat_template(messages, chat_template=template_of(model), tokenize=False)
        assert text_of(tokenizer, model, row) == wanted
    for row, message in [
        (sharegpt_of(("human", "Q"), ("Ann", "A"), ("gpt", "A")), "a turn is from 'Ann'"),
        (sharegpt_of(("human", "Q"), ("function_call", "add(2)")), "must be JSON with a name"),
        (sharegpt_of(("system", "A"), ("human", "Q"), ("gpt", "A")) | {"system": "B"}, "different system prompts"),
    ]:
        with pytest.raises(ValueError, match=message):
            text_of(tokenizer, "qwen2_5", row)


def test_nothing_of_a_chat_vanishes_in_its_template(tokenizer):
    two_calls = call_of("add", a=2) | {"tool_calls": call_of("add", a=2)["tool_calls"] * 2}
    for model, turn, message in [
        ("qwen2_5", {"role": "chatgpt", "content": "a"}, "leaves out message 3, whose role is 'chatgpt'"),
        ("qwen2_5", {"role": "function", "content": {"sum": 4}}, "leaves out message 3"),
        ("smollm2", call_of("add", a=2), "leaves out a tool call of message 3"),
        ("gptoss", two_calls, "leaves out a tool call of message 3"),
    ]:
        for row in (
            {"messages": [*MESSAGES[:2], turn, *MESSAGES[3:]]},
            {"prompt": [*MESSAGES[:2], turn, MESSAGES[3]], "completion": MESSAGES[4:]},
        ):
            with pytest.raises(ValueError, match=message):
                text_of(tokenizer, model, row)


@pytest.mark.parametrize("model", ["llama3_1", "qwen2_5", "qwen2_5_vl", "llava_next"])
def test_text_is_the_same_as_a_string_and_as_a_part(tokenizer, model):
    parts = [{**message, "content": [{"type": "text", "text": message["content"]}]} for message in MESSAGES]
    taken = parts if model == "llava_next" else MESSAGES
    wanted = tokenizer.apply_chat_template(taken, chat_template=template_of(model), tokenize=False)
    for chat in MESSAGES, parts:
        assert text_of(tokenizer, model, {"prompt": chat[:4], "completion": chat[4:]}) == wanted
    if model in ("llama3_1", "qwen2_5"):
        parts[1]["content"] *= 2
        with pytest.raises(ValueError, match="several parts of text"):
            text_of(tokenizer, model, {"messages": parts})


@pytest.mark.parametrize(
    ("model", "eos", "wanted"),
    [
        ("gptoss", "<|return|>", "<|channel|>final<|message|><|end|><|channel|>final<|message|>Yes<|return|>"),
        ("olmo3_instruct", "<|endoftext|>", "<|im_end|>Yes<|endoftext|>"),
        ("phi3", "<|endoftext|>", "<|end|>Yes<|end|>\n<|endoftext|>"),
    ],
)
def test_an_empty_answer_learns_its_end(tokenizer_folder, model, eos, wanted):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder, eos_token=eos)
    tokenizer.add_tokens(
        [f"<|{name}|>" for name in ("start", "end", "channel", "message", "user")], special_tokens=True
    )
    row = {"messages": [MESSAGES[1], {"role": "assistant", "content": ""}, *MESSAGES[3:]]}
    assert learnt(tokenizer, Tokenize(tokenizer, chat_template=template_of(model))({"json": row})) == wanted


def test_text_and_completions(tokenizer):
    tokenizer("sets the backend's limits", truncation=True, max_length=2)
    tokenize, end = Tokenize(tokenizer), tokenizer.eos_token
    for sample in {"json": {"text": "A long text."}}, {"txt": "A long text."}, {"json": {"text": "A long text." + end}}:
        assert {name: ids.tolist() for name, ids in tokenize(sample).items()} == {
            "input_ids.npy": tokenizer("A long text." + end)["input_ids"]
        }
    assert learnt(tokenizer, tokenize({"json": {"prompt": "The sky is", "completion": " blue."}})) == " blue." + end
    assert learnt(tokenizer, tokenize({"json": {"prompt": MESSAGES[:4], "completion": MESSAGES[4:]}})) == f"Yes{end}\n"
    ready = tokenize({"json": {"input_ids": [5, 6, 7], "completion_mask": [0, 1, 1]}})
    assert ready["labels.npy"].tolist() == [-100, 6, 7]


def test_a_ready_rows_padding_is_dropped(tokenizer):
    tokenize, row = Tokenize(tokenizer), {"input_ids": [2, 5, 6, 2, 2], "attention_mask": [0, 1, 1, 1, 0]}
    assert {name: ids.tolist() for name, ids in tokenize({"json": row}).items()} == {"input_ids.npy": [5, 6, 2]}
    for more in {"labels": [2, -100, 6, 2, 2]}, {"completion_mask": [0, 0, 1, 1, 1]}:
        assert tokenize({"json": row | more})["labels.npy"].tolist() == [-100, 6, 2]
    for mask in [1, 1], [1, 1, 2, 2, 0]:
        with pytest.raises(ValueError, match="a 0 or a 1 for each"):
            tokenize({"json": row | {"attention_mask": mask}})


def test_what_cannot_be_labelled_stops(tokenizer):
    forgetful = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ '!' if loop.last }}{% endfor %}"
    for options, row, message in [
        ({"chat_template": forgetful}, {"messages": MESSAGES}, "generation"),
        ({}, {"messages": MESSAGES[:2]}, "no turn of the assistant"),
        ({}, {"body": "x"}, "its columns are body; text="),
        ({"text": "text"}, {"text": None}, "has no 'text'"),
        ({}, {"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "only text"),
    ]:
        with pytest.raises(ValueError, match=message):
            Tokenize(tokenizer, **options)({"json": row})


def test_parquets_nulls_are_no_members(tokenizer, tmp_path):
    template = TAGGED.replace("{{ m.role }}", "{{ m.role }}{% if 'name' in m %} {{ m.name }}{% endif %}")
    rows = [{"messages": MESSAGES}, {"messages": [{**message, "name": "Ann"} for message in MESSAGES]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet")
    shardctl.precompute(tmp_path / "rows.parquet", tmp_path / "out", Tokenize(tokenizer, chat_template=template))
    assert [batch["input_ids"][0].tolist() for batch in Loader(tmp_path / "out", 1, shuffle=False)] == [
        tokenizer.apply_chat_template(row["messages"], chat_template=template)["input_ids"] for row in rows
    ]
    with pytest.raises(shardctl.Error, match="another source, function or settings"):
        shardctl.precompute(tmp_path / "rows.parquet", tmp_path / "out", Tokenize(tokenizer))


def tool_of(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


def test_parquets_nulls_leave_tools_and_calls_unless_they_may_be_meant(tokenizer):
    def row_of(name, argument, value, **schema):
        return {
            "messages": [MESSAGES[1], call_of(name, **{argument: value})],
            "tools": [tool_of(name, **{argument: {"type": "string", **schema}})],
        }

    def assert_as_meant(stored, row):
        theirs = {"tools": row["tools"], "chat_template": template_of("qwen2_5"), "tokenize": False}
        assert text_of(tokenizer, "qwen2_5", stored) == tokenizer.apply_chat_template(row["messages"], **theirs)

    rows = [row_of("weather", "city", "v"), row_of("stock", "ticker", "v"), row_of("map", "city", "v", default="Rome")]
    table = pyarrow.Table.from_pylist(rows).to_pylist()
    for stored, row in zip(table, rows, strict=True):
        assert_as_meant(stored, row)
    meant = row_of("weather", "city", None, nullable=True, default=None)
    assert_as_meant(meant, meant)
    stored = pyarrow.Table.from_pylist([meant, rows[1]]).to_pylist()[0]
    assert_as_meant({name: json.dumps(value) for name, value in meant.items()}, meant)
    for row, message in [
        ({"messages": table[0]["messages"]}, "null argument 'ticker'"),
        (stored | {"tools": meant["tools"]}, "null argument 'city'"),
        (stored | {"messages": MESSAGES}, "default of null"),
    ]:
        with pytest.raises(ValueError, match=f"{message} .* JSON text"):
            text_of(tokenizer, "qwen2_5", row)


def tiny_model(kind):
    torch.manual_seed(0)
    sizes = {"vocab_size": 49152, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {} if kind == "gpt2" else {"intermediate_size": 32, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.5, bos_token_id=1, eos_token_id=2, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def total_loss(model, loader):
    batches = list(loader)
    total = sum(model(**batch).loss.item() * (batch["labels"][:, 1:] != -100).sum().item() for batch in batches)
    return total, sorted(flat(batch.sample_keys for batch in batches))


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gpt2"])
@torch.no_grad()
def test_a_batchs_loss_is_the_sum_of_its_documents(tokenizer, chats, tmp_path, kind):
    model, texts = tiny_model(kind), tokenized(tmp_path, tokenizer, ({"text": "so " * n} for n in range(1, 9)), "text")
    for source in texts, [chats, texts]:
        samples, alone = list(shardctl.Dataset(source, decode=True, where="length < 75")), 0
        for sample in samples:
            ids = torch.tensor(sample["input_ids.npy"]).long()[None]
            labels = torch.tensor(sample.get("labels.npy", sample["input_ids.npy"])).long()[None]
            alone += model(input_ids=ids, labels=labels).loss.item() * (labels[:, 1:] != -100).sum().item()
        for settings in {"pack": 160}, {"pack": 160, "tail": "pad"}, {"tail": "pad"}:
            loaders = [
                Loader(source, 3, processor=tokenizer, where="length < 75", rank=rank, world_size=5, **settings)
                for rank in range(5)
            ]
            totals, keys = zip(*(total_loss(model, loader) for loader in loaders), strict=True)
            assert sum(totals) == pytest.approx(alone, rel=1e-5)
            assert sorted(flat(keys)) == sorted(sample["__key__"] for sample in samples)


def test_packed_batches_have_flash_attentions_borders(chats):
    with pytest.raises(shardctl.Error, match="too_long"):
        Loader(chats, 2, pack=64)
    loader = Loader(
        chats, 2, pack=64, too_long="truncate", stages=[shardctl.Filter("json", lambda row, _: row["n"] % 5)]
    )
    for batch in loader:
        borders = batch["cu_seq_lens_q"]
        assert borders.dtype == torch.int32 and borders.diff().max() == batch["max_length_k"]
        assert torch.equal(batch["position_ids"].flatten(), torch.cat([torch.arange(n) for n in borders.diff()]))
        assert (batch["labels"].flatten()[borders[:-1]] == -100).all() and "attention_mask" not in batch
        assert not any(int(key[-9:]) % 5 == 0 for key in batch.sample_keys)
    assert loader.stats()["truncated"] > 0


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gpt2", "bloom", "mpt", "mamba", "jamba"])
def test_a_trainer_refuses_to_pack_for_a_model_that_leaks(chats, tmp_path, kind, is_compiled):
    class Trainer(shardctl.hf.TrainerMixin, transformers.Trainer): ...

    def trainer_of(pack):
        model = torch.compile(tiny_model(kind), backend="eager") if is_compiled else tiny_model(kind)
        args = transformers.TrainingArguments(tmp_path, use_cpu=True, max_steps=1, save_strategy="no")
        loader = Loader(chats, 1, pack=pack, where="length < 50")
        return Trainer(model, args, train_dataset=loader, eval_dataset=loader)

    if kind in ("llama", "gpt2"):
        assert trainer_of(64).train().global_step == 1
        return
    for run in Trainer.train, Trainer.evaluate:
        with pytest.raises(ValueError, match=f"this {kind} model lets packed documents see each other"):
            run(trainer_of(64))
    assert is_compiled or trainer_of(None).train().global_step == 1


def test_a_trainer_without_the_mixin_is_told(chats, tmp_path):
    args = transformers.TrainingArguments(tmp_path, use_cpu=True)
    with pytest.raises(TypeError, match="TrainerMixin"):
        transformers.Trainer(tiny_model("llama"), args, train_dataset=Loader(chats, 2)).train()


@pytest.fixture(scope="module")
def runs(chats, tokenizer_folder, tmp_path_factory):
    """What jobs/with_trainer.py saw on 2 ranks, and on 1, which also resumes the others' checkpoints."""
    folder = tmp_path_factory.mktemp("trainer")
    two = on_ranks(2, "with_trainer.py", folder, chats, tokenizer_folder, "whole", launcher=torchrun(2))
    one = on_ranks(1, "with_trainer.py", folder, chats, tokenizer_folder, "whole", "other")
    return {
        2: two | on_ranks(2, "with_trainer.py", folder, chats, tokenizer_folder, "other", launcher=torchrun(2)),
        1: one,
    }


each_run = pytest.mark.parametrize(
    ("ranks", "kind"), [(ranks, kind) for ranks in (1, 2) for kind in ("Trainer", "SFT")]
)


def keys_by_epoch(ranks, start=0, stop=None):
    steps = [step for rank in ranks for step in rank["steps"] if start <= step["update"] < (stop or math.inf)]
    return [sorted(flat(step["keys"] for step in steps if step["epoch"] == epoch)) for epoch in range(2)]


ALL_KEYS = [f"rows-{n:09d}" for n in range(45)]


@each_run
def test_a_trainer_resumes_into_the_same_losses(runs, ranks, kind):
    whole = runs[ranks][f"{kind} whole"]
    assert keys_by_epoch(whole) == [ALL_KEYS] * 2
    for name, resumed in runs[ranks].items():
        if name.startswith(f"{kind} from "):
            update = int(name.split()[-1])
            assert resumed[0]["losses"] == whole[0]["losses"]
            assert [rank["steps"] for rank in resumed] == [
                [s for s in r["steps"] if s["update"] >= update] for r in whole
            ]
    assert sum(name.startswith(f"{kind} from ") for name in runs[ranks]) == 3
    assert len(runs[ranks][f"{kind} max_steps"][0]["losses"]) == len(whole[0]["losses"]) + 2


@each_run
def test_a_trainer_resumes_on_another_number_of_ranks(runs, ranks, kind):
    before, after = keys_by_epoch(runs[3 - ranks][f"{kind} whole"], stop=2), runs[ranks][f"{kind} other"]
    assert [sorted(first + rest) for first, rest in zip(before, keys_by_epoch(after), strict=True)] == [ALL_KEYS] * 2
    assert len(after[0]["losses"]) == after[0]["max_steps"]


@each_run
def test_evaluation_counts_each_sample_once(runs, ranks, kind):
    for result in runs[ranks][f"{kind} evaluation"]:
        assert result["padded"]["eval_rows"] == 45
        assert [result[name]["eval_loss"] for name in ("padded", "packed")] == pytest.approx(
            [result["alone"]] * 2, rel=1e-5
        )
