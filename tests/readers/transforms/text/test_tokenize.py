import sys

import pytest

from feedline.readers import ConfigError, DataError, StateError
from feedline.registry import check_reader, reader_main
from support import config_of, digests, needs, read, values

pytestmark = needs("tokenizers")
END, START, A, B, C = 0, 1, 3, 4, 5


@pytest.fixture
def saved(tmp_path):
    def save(template=None, words="abc", name="tokenizer.json"):
        from tokenizers import Tokenizer, models, pre_tokenizers, processors

        vocabulary = {word: number for number, word in enumerate(["</s>", "<s>", "?", *words])}
        tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer.add_special_tokens(["</s>", "<s>"])
        tokenizer.enable_truncation(3)
        tokenizer.enable_padding(length=9)
        if template:
            marks = [("</s>", END), ("<s>", START)]
            tokenizer.post_processor = processors.TemplateProcessing(single=template, special_tokens=marks)
        tokenizer.save(str(tmp_path / name))
        return tmp_path / name

    return save


def tokenized(path, data, *steps, keys=None, **options):
    data = data if isinstance(data, dict) else {"text": data}
    return config_of("memory", {"tokenize": {"tokenizer": path, **options}}, *steps, data=data, **(keys or {}))


def ids(*arguments, **options):
    return values(read(tokenized(*arguments, **options)), "input_ids")


def test_a_file_or_folder_whose_own_padding_and_cutting_are_ignored(saved):
    path = saved()
    assert (
        ids(path, ["a b c a b", "", b"c"])
        == ids(str(path.parent), ["a b c a b", "", "c"])
        == [[A, B, C, A, B], [], [C]]
    )
    assert list(read(tokenized(path, {"body": ["a"], "id": [7]}, field="body", output="x"))[0]) == ["id", "x"]


def test_a_hub_name(saved, monkeypatch):
    path = saved()
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *asked: {("us/tiny", "tokenizer.json"): path}[asked])
    assert ids("us/tiny", ["b"]) == [[B]]
    with pytest.raises(ConfigError, match=r"'us/tinny' is no file or folder in .* Hub"):
        ids("us/tinny", ["b"])


@pytest.mark.parametrize("template", ["<s> $A", "<s> $A </s>"])
def test_no_mark_is_doubled(saved, template):
    assert ids(saved(template), ["a", "<s> a", "a </s>", "<s> a </s>"], end_token="</s>") == [[START, A, END]] * 4
    assert ids(saved(template), ["a", "<s> a"], special_tokens=False) == [[A], [START, A]]


def test_cuts_are_counted_and_spare_the_end(saved, caplog):
    assert ids(saved("<s> $A </s>"), ["a b c a", "a b"], max_length=4) == [[START, A, B, END]] * 2
    assert "1 x text cut to 4 tokens" in caplog.text


def test_labels_ignore_the_prompt_and_padding_but_not_an_end_token_with_the_pads_id(saved):
    batch = {"batch": {"batch_size": 2, "pad": True, "pad_value": {"input_ids": END, "labels": -100}}}
    data = {"ask": ["a b", "c"], "text": ["c a b", "b"]}
    options = {"prompt": "ask", "end_token": "</s>", "max_length": 6, "attention_mask": True}
    config = tokenized(saved("<s> $A"), data, batch, **options)
    [batch] = read(config)
    assert batch["input_ids"].tolist() == [[START, A, B, C, A, END], [START, C, B, END, END, END]]
    assert batch["labels"].tolist() == [[-100, -100, -100, C, A, END], [-100, -100, B, END, -100, -100]]
    assert batch["attention_mask"].tolist() == [[1] * 6, [1, 1, 1, 1, 0, 0]]
    check_reader(config, workers=[1])


@pytest.mark.parametrize(
    ("ask", "text", "message"),
    [
        ("a a a", "b", "leave no room for the answer"),
        ("a", " ", "nothing to learn"),
        ("a", None, "'text' is missing"),
        (7, "a", "'ask' is int64"),
        ("a", "\ud83d", "not valid Unicode"),
        ("a", b"\xff", "not valid Unicode"),
    ],
)
def test_bad_samples(saved, ask, text, message):
    with pytest.raises(DataError, match=f"memory sample 1: .*{message}"):
        ids(saved(), {"ask": ["a", ask], "text": ["b", text]}, prompt="ask", max_length=3)


def test_workers_give_the_same_rows_and_counts(saved, caplog):
    data = {"ask": ["a", "a a a", "b", "c"] * 20, "text": ["b c a", "b", "c", "a"] * 19 + [None] * 4}
    runs = []
    for workers in (0, 2):
        caplog.clear()
        keys = {"on_error": "skip", "num_workers": workers}
        runs.append((digests(read(tokenized(saved(), data, keys=keys, prompt="ask", max_length=3))), caplog.messages))
    assert runs[0] == runs[1]
    assert len(runs[0][0]) == 57 and "19 x text cut" in caplog.text


def test_a_state_follows_the_tokenizers_content_and_not_its_place(saved):
    state = reader_main(tokenized(saved(), ["a"]), "train").state_dict()
    reader_main(tokenized(saved(name="moved.json"), ["a"]), "train").load_state_dict(state)
    with pytest.raises(StateError, match="Tokenize's content"):
        reader_main(tokenized(saved(words="cba"), ["a"]), "train").load_state_dict(state)


def test_wrong_options(saved, tmp_path, monkeypatch):
    path = saved()
    (tmp_path / "empty").mkdir()
    (tmp_path / "vocab.json").write_text('{"a": 0}')
    for tokenizer, options, message in [
        (tmp_path / "empty", {}, "has no tokenizer.json"),
        (tmp_path / "vocab.json", {}, "is no tokenizer.json"),
        ("absent.json", {}, "no such file"),
        (path, {"end_token": "<\\s>"}, "Did you mean"),
        (path, {"field": "txt"}, "Did you mean 'text'"),
        (path, {"output": "id"}, "would replace the field 'id'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            ids(tokenizer, {"text": ["a"], "id": [1]}, **options)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ImportError, match=r"pip install 'feedline\[text\]'"):
        ids(path, ["a"])


@pytest.mark.oracle
@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "google-bert/bert-base-uncased", "google-t5/t5-small", "FacebookAI/roberta-base"]
)
def test_the_ids_are_those_of_transformers(name):
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
    texts = ["Hello, world!", "", "naïve 日本語 😀\nsecond line"]
    for workers in (0, 1):
        assert ids(name, texts, keys={"num_workers": workers}) == theirs(texts)["input_ids"]


def samples(*arguments, **options):
    return read(tokenized(*arguments, **options))


def test_pairs_have_type_ids_and_the_longer_text_is_cut(saved):
    [sample] = samples(saved(), {"text": ["a b c a b"], "other": ["c c"]}, pair="other", end_token="</s>", max_length=6)
    assert sample["input_ids"].tolist() == [3, 4, 5, 5, 5, 0]
    assert sample["token_type_ids"].tolist() == [0, 0, 0, 1, 1, 1]


def test_a_words_label_is_on_its_first_token(saved):
    data = {"text": [["a b", "", "c"]], "tags": [[7, 8, 9]]}
    [sample] = samples(saved("<s> $A </s>"), data, word_labels="tags")
    assert (sample["input_ids"].tolist(), sample["labels"].tolist()) == ([1, 3, 4, 5, 0], [-100, 7, -100, 9, -100])
    with pytest.raises(DataError, match="3 words need one whole number each"):
        samples(saved(), {**data, "tags": [["O"] * 3]}, word_labels="tags")


def test_two_answers_share_a_prompt(saved):
    second = {"tokenize": {"tokenizer": saved(), "prompt": "q", "field": "bad", "output": "bad_input_ids"}}
    data = {"q": ["a"], "text": ["b c"], "bad": ["c"]}
    [sample] = samples(saved(), data, second, prompt="q", output="good_ids", attention_mask=True)
    assert (sample["good_labels"].tolist(), sample["bad_labels"].tolist()) == ([-100, 4, 5], [-100, 5])
    assert len(sample["good_attention_mask"]) == 3


def test_targets_with_a_prefix_are_padded_as_labels(saved):
    [batch] = samples(
        saved(),
        {"text": ["a", "a b"]},
        {"batch": {"batch_size": 2, "pad": True, "pad_value": 2}},
        prefix="c ",
        output="labels",
    )
    assert batch["labels"].tolist() == [[5, 3, -100], [5, 3, 4]]


@pytest.mark.parametrize("kind", ["Metaspace", "Prepend"])
@pytest.mark.parametrize(("prompt", "labels"), [("a:", [-100, -100, -100, 2]), ("a ", [-100, -100, 4])])
def test_an_answer_gains_no_space(tmp_path, kind, prompt, labels):
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(["▁", "a", "b", ":", "▁b"])}, [("▁", "b")]))
    if kind == "Metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.save(path := str(tmp_path / "tokenizer.json"))
    [sample] = samples(path, {"q": [prompt], "text": ["b"]}, prompt="q")
    assert (sample["input_ids"].tolist(), sample["labels"].tolist()) == (tokenizer.encode(prompt + "b").ids, labels)


def test_only_the_beginning_of_a_long_text_is_encoded(saved):
    [sample] = samples(saved(), {"text": [" " * 30_000 + "a b " * 5_000_000]}, max_length=4)
    assert sample["input_ids"].tolist() == [3, 4, 3, 4]


@pytest.mark.oracle
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small"])
def test_pairs_and_words_are_those_of_transformers(name):
    auto = pytest.importorskip("transformers").AutoTokenizer
    data = {
        "text": ["one " * n + "two" for n in range(9) for _ in range(9)],
        "other": ["go " * n + "on" for n in range(9)] * 9,
    }
    theirs = auto.from_pretrained(name)(*data.values(), truncation=True, max_length=13, return_token_type_ids=True)
    ours = samples(name, data, pair="other", max_length=13)
    assert all([sample[key].tolist() for sample in ours] == theirs[key] for key in ("input_ids", "token_type_ids"))
    words = ["Unbelievably", ",", "Zürich's", "snowing"]
    theirs = auto.from_pretrained(name, add_prefix_space=True)(words, is_split_into_words=True)
    [ours] = samples(name, {"text": [words], "tags": [[0, 1, 2, 3]]}, word_labels="tags")
    numbers = theirs.word_ids()
    assert ours["input_ids"].tolist() == theirs["input_ids"]
    assert ours["labels"].tolist() == [-100 if n is None or n in numbers[:at] else n for at, n in enumerate(numbers)]
