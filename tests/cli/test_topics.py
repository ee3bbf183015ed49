import unicodedata
from pathlib import Path

import pytest

TEXT = """\
The cat and the dog don't see the vet.
A café sells coffee, tea and cake.
My dog's vet has a cat; we've a puppy.
Tea or coffee at the Café? We don't mind, we've cake.
The puppy chased the cat to the vet in 2020.
Cake and coffee in a café, 2020.
"""
PET_WORDS, CAFE_WORDS = {"cat", "dog", "puppy", "vet"}, {"café", "cake", "coffee", "tea"}


def write_text_file(text, name="texts.txt", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def test_each_topic_lists_top_words_and_catchwords(cli):
    result = cli("topics --k 2 --top 4", write_text_file(TEXT))
    assert result.out.startswith("topic,documents,words,catchwords\n")
    assert [row[:2] for row in result.rows] == [["0", "3"], ["1", "3"]]
    for column in 2, 3:
        assert sorted((set(row[column].split()) for row in result.rows), key=min) == [CAFE_WORDS, PET_WORDS]
    assert result.err == "incluster: 6 documents, 8 words\n"


def test_significance_threshold_separates_longer_documents(cli):
    long_text = "".join(f"{line * 20}\n" for line in TEXT.splitlines())
    rows = cli("topics --k 2 --top 4 --threshold test", write_text_file(long_text)).rows
    assert sorted((set(row[2].split()) for row in rows), key=min) == [CAFE_WORDS, PET_WORDS]


def test_documents_are_identified_by_line_number(cli):
    result = cli("topics - --k 2 --documents", pipe=["\n", TEXT, "  \nThe end\n"])
    lines, topics, proportions = zip(*result.rows, strict=True)
    assert lines == ("2", "3", "4", "5", "6", "7", "9")
    assert "".join(topics) in ("010101", "101010")
    assert min(map(float, proportions[:-1])) > 0.9
    assert "no topic for 1 document" in result.err


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\n\n").strip(),
        TEXT.upper().replace("'", "’"),
        TEXT.replace(", ", ",\u2028"),
        unicodedata.normalize("NFD", TEXT).replace("ff", "ﬀ"),
    ],
    ids=["BOM", "CRLF", "CR", "blank lines", "capitals", "line separators", "other code points"],
)
def test_result_is_independent_of_newlines_case_and_normalization(cli, text):
    assert cli("topics --k 2", write_text_file(text)) == cli("topics --k 2", write_text_file(TEXT))


def test_other_encoding_requires_encoding_option(cli):
    expected, file = cli("topics --k 2", write_text_file(TEXT)), write_text_file(TEXT, encoding="cp1252")
    assert "--encoding" in cli("topics --k 2", file).err
    assert cli("topics --k 2 --encoding cp1252", file) == expected


def test_stop_words_may_be_replaced(cli):
    [row] = cli(
        "topics --k 1 --top 99 --stop-words", write_text_file("Cat, DOG\nvet\n", "stop.txt"), write_text_file(TEXT)
    ).rows
    assert {"the", "puppy"} <= set(row[2].split())
    assert not {"cat", "dog", "vet"} & set(row[2].split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "no word is in 2 lines"), ("cat\ndog\n", "--min-documents"), (TEXT, "10 topics need as many documents")],
)
def test_insufficient_text_is_rejected(cli, text, cause):
    result = cli("topics", write_text_file(text))
    assert (result.status, result.out) == (1, "")
    assert cause in result.err


def test_tokenizer_does_not_split_words_at_vowel_marks(cli):
    rows = cli("topics --k 2 --top 2", write_text_file("बिल्ली कुत्ता\nकिताब कहानी\n" * 3)).rows
    assert {frozenset(row[2].split()) for row in rows} == {frozenset(["बिल्ली", "कुत्ता"]), frozenset(["किताब", "कहानी"])}
