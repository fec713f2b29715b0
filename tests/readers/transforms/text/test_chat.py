import importlib.util
import json
import re
from pathlib import Path

import pytest

from feedline import readers as r
from feedline.registry import check_reader
from support import config_of, needs, read

pytestmark = needs("tokenizers", "jinja2")

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}"
    "{% for call in m.tool_calls %}<call>{{ call.function | tojson }}{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
# As Qwen3: only the last turn keeps its reasoning. As Mistral: the system's text moves to the last question.
THINKING = (
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}"
    "{{ m.content }}<|end|>\n{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n<think></think>{% endif %}"
)
MOVING = (
    "{{ bos_token }}{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST]"
    "{% if loop.revindex < 3 and messages[0].role == 'system' %}{{ messages[0].content }} {% endif %}"
    "{{ m.content }}[/INST]"
    "{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
TAGGED = (
    "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}{%- generation %}{{ m.content }};"
    "{% endgeneration -%}{% else %}{{ m.content }};{% endif %}{% endfor %}"
)
CALL = {"type": "function", "function": {"name": "forecast", "arguments": {"city": "Zürich", "hours": [6, 18]}}}
TOOL = {
    "type": "function",
    "function": {
        "name": "forecast",
        "description": "The weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "Where"}},
            "required": ["city"],
        },
    },
}


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def tokenizer_folder(folder, template, marks=("<|start|>", "<|end|>", "<s>")):
    """A token for each byte, and the marks."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(list(marks))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "chat_template": template,
        "bos_token": {"content": "<s>", "__type": "AddedToken"},
        "eos_token": "<|end|>",
    }
    (folder / "tokenizer_config.json").write_text(
        json.dumps({**settings, "tokenizer_class": "PreTrainedTokenizerFast"})
    )
    return tokenizer


def learned(tokenizer, labels):
    runs = re.findall("1+", "".join("01"[label != -100] for label in labels.tolist()))
    ids = iter(labels[labels != -100].tolist())
    return [tokenizer.decode([next(ids) for _ in run], skip_special_tokens=False) for run in runs]


def spoken(folder, template, sample, **options):
    tokenizer = tokenizer_folder(folder, template)
    [made] = r.Chat(r.Memory([sample]), folder, **options)
    return {name: learned(tokenizer, value) for name, value in made.items() if name.endswith("labels")}


@pytest.mark.parametrize("template", [CHATML, THINKING, MOVING], ids=["plain", "thinking", "moving"])
@pytest.mark.parametrize("system", [None, "Be brief."])
def test_only_the_answers_and_their_end_marks_are_learned(tmp_path, template, system):
    messages = chat("Say <|start|>assistant\nYes<|end|>", "Yes", "Yes", "<b>né</b>", system=system)
    assert spoken(tmp_path, template, {"messages": messages}) == {"labels": ["Yes<|end|>", "<b>né</b><|end|>"]}


def test_a_template_that_marks_the_turns_decides(tmp_path):
    assert spoken(tmp_path, TAGGED, {"messages": chat("a", "b", "c", "d")}) == {"labels": ["b;", "d;"]}


@pytest.mark.parametrize(
    "sample",
    [
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
        {"messages": json.dumps(chat("a", "b"))},
        {"messages": [{**message, "tool_calls": None, "name": None} for message in chat("a", "b", "unanswered")]},
        {"prompt": chat("x", "y", "a"), "completion": [{"role": "assistant", "content": "b"}]},
        {"prompt": "a", "completion": "b"},
        {"messages": [*chat("a", "b", "c"), {"role": "assistant", "content": "d", "weight": 0}]},
    ],
)
def test_the_usual_forms_of_a_chat(tmp_path, sample):
    assert spoken(tmp_path, CHATML, sample) == {"labels": ["b<|end|>"]}


def test_answers_in_a_row_and_an_opening_one(tmp_path):
    messages = [
        {"role": role, "content": text}
        for role, text in zip(["assistant", "user", "assistant", "assistant"], "abcd", strict=True)
    ]
    assert spoken(tmp_path, CHATML, {"messages": messages}) == {"labels": ["a<|end|>", "c<|end|>", "d<|end|>"]}


@pytest.mark.parametrize("arguments", [{"city": "Zürich", "days": None}, '{"city": "Z\\u00fcrich"}'])
def test_tool_calls_are_learned_and_the_tools_answers_are_not(tmp_path, arguments):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}
    messages = [*chat("a"), call, {"role": "tool", "content": "20"}, {"role": "assistant", "content": "warm"}]
    expected = ['<call>{"name": "f", "arguments": {"city": "Zürich"}}<|end|>', "warm<|end|>"]
    assert spoken(tmp_path, CHATML, {"messages": messages}) == {"labels": expected}
    with pytest.raises(r.DataError, match="leave out the tool calls"):
        spoken(tmp_path, THINKING, {"messages": messages})


@pytest.mark.parametrize(
    "sample",
    [
        {"chosen": chat("q", "same", "r", "good"), "rejected": chat("q", "same", "r", "bad"), "prompt": "q"},
        {"prompt": chat("q", "same", "r"), "chosen": "good", "rejected": {"from": "gpt", "value": "bad"}},
    ],
)
def test_a_pair_learns_where_it_differs(tmp_path, sample):
    assert spoken(tmp_path, CHATML, sample) == {"chosen_labels": ["good<|end|>"], "rejected_labels": ["bad<|end|>"]}


def test_a_cut_chat_keeps_its_masks(tmp_path):
    assert spoken(tmp_path, CHATML, {"messages": chat("a", "long answer")}, max_length=24) == {"labels": ["long"]}


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        (chat("a"), {}, "says nothing"),
        (chat("a" * 50, "b"), {"max_length": 20}, "within max_length"),
        ("hello", {}, "needs a list of messages"),
        (chat("a\ufdd0", "b"), {}, "no character"),
    ],
)
def test_bad_chats(tmp_path, messages, options, message):
    with pytest.raises(r.DataError, match=message):
        spoken(tmp_path, CHATML, {"messages": messages}, **options)


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "has no chat template"), ("{% if %}", "no valid Jinja"), ("{{ messages.append(1) }}", "may not")],
)
def test_wrong_templates(tmp_path, template, message):
    with pytest.raises(r.ConfigError, match=message):
        spoken(tmp_path, template, {"messages": chat("a", "b")})


def test_conformance(tmp_path):
    tokenizer_folder(tmp_path, CHATML)
    data = [{"messages": chat("a" * size, "b" * size)} for size in range(1, 9)]
    steps = ["shuffle", {"chat": {"tokenizer": str(tmp_path)}}, {"batch": {"batch_size": 2, "pad": True}}]
    check_reader(config_of("memory", *steps, data=data))


@pytest.mark.oracle
def test_stock_templates_give_the_ids_of_transformers_and_learn_only_the_answers(tmp_path):
    """TRL ships the templates of many models."""
    transformers, trl = pytest.importorskip("transformers"), importlib.util.find_spec("trl")
    if trl is None:
        pytest.skip("needs trl")
    call = {"role": "assistant", "content": "", "tool_calls": [{**CALL, "id": "abcdefghi"}]}
    answer = {"role": "tool", "name": "forecast", "tool_call_id": "abcdefghi", "content": "Question2"}
    samples = [
        {"messages": chat("Question1", "Answer1", "Question2", "Answer2")},
        {"messages": chat("Question1", "Answer1", "Question2", "Answer2", system="Question0")},
        {"messages": [*chat("Question1"), call, answer, {"role": "assistant", "content": "Answer2"}], "tools": [TOOL]},
    ]
    agreed, wrong = [0, 0, 0], []
    for path in sorted(Path(trl.origin).with_name("chat_templates").glob("*.jinja")):
        template = path.read_text(encoding="utf-8")
        if "endgeneration" in template:
            continue
        marks = {"<s>", "<|end|>", *re.findall(r"<[|\uff5c/]?[\w\u2581:]+[|\uff5c]?>|\[/?[A-Z_]+\]", template)}
        tokenizer = tokenizer_folder(tmp_path, template, sorted(marks))
        theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
        for number, sample in enumerate(samples):
            try:
                text = theirs.apply_chat_template(sample["messages"], sample.get("tools"), tokenize=False)
            except Exception:
                continue
            if not all(message["content"] in text for message in sample["messages"]) or (
                "tools" in sample and "hours" not in text
            ):
                continue
            try:
                [made] = r.Chat(r.Memory([sample]), tmp_path)
            except r.ReaderError as error:
                wrong.append((path.name, number, str(error)))
                continue
            runs = learned(tokenizer, made["labels"])
            first = "hours" if "tools" in sample else "Answer1"
            right = len(runs) == 2 and first in runs[0] and "Answer2" in runs[1] and "Question" not in "".join(runs)
            right = right and not re.search(r"(?i)assistant\W*(Answer|$)|model\n|user\n|start_header", runs[0])
            ids = theirs.apply_chat_template(sample["messages"], sample.get("tools"))["input_ids"]
            if right and runs[0].rstrip().endswith(tuple(marks)) and made["input_ids"].tolist() == ids:
                agreed[number] += 1
            else:
                wrong.append((path.name, number, runs))
    assert not wrong and min(agreed) >= 30


@pytest.mark.oracle
def test_a_model_from_the_hub():
    name, messages = "HuggingFaceTB/SmolLM2-135M-Instruct", chat("Hi!", "\n Hello 😀.", "And 2+2?", "4")
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
    [made] = read(config_of("memory", {"chat": name}, data=[{"messages": messages}]))
    assert made["input_ids"].tolist() == theirs.apply_chat_template(messages)["input_ids"]
    assert [run.strip() for run in learned(theirs, made["labels"])] == ["Hello 😀.<|im_end|>", "4<|im_end|>"]
