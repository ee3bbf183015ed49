"""`incluster topics`: the topics of a text file that has one document per line."""

import argparse
import io
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from incluster.cli import output
from incluster.cli.readers.input_files import open_input
from incluster.errors import InputError
from incluster.runtime.formatting import format_count
from incluster.topics import ThresholdedSVD

_STOP_WORDS = ENGLISH_STOP_WORDS | {"ll", "ve"}


def execute_topics(options: argparse.Namespace) -> None:
    lines = _read_text(options.file, options.encoding).split("\n")
    documents = {line_number: line for line_number, line in enumerate(lines, 1) if line.strip()}
    counts, words = _count_words(documents.values(), options)
    model = ThresholdedSVD(options.k, threshold=options.threshold, random_state=options.seed % 2**32).fit(counts)
    if options.documents:
        output.print_table(("line", "topic", "share"), _iter_document_rows(model, counts, documents))
    else:
        output.print_table(("topic", "documents", "words", "catchwords"), _iter_topic_rows(model, words, options.top))
    output.print_diagnostic(f"{format_count(len(documents), 'document')}, {format_count(len(words), 'word')}")
    if empty_count := int(np.count_nonzero(counts.sum(axis=1) == 0)):
        output.print_diagnostic(f"no topic for {format_count(empty_count, 'document')} with no word of the vocabulary")


def _read_text(file_name: str, encoding: str) -> str:
    """Return the text in lowercase NFKC form, with universal newlines."""
    with open_input(file_name) as file, io.TextIOWrapper(io.BytesIO(file.stream.read()), encoding) as stream:
        return unicodedata.normalize("NFKC", stream.read()).lower()


def _build_word_pattern(documents: Iterable[str]) -> str:
    """Match a letter and at least one more word character, but not the "don" of "don't"."""
    # Many scripts write vowels as combining marks, which `\w` does not match.
    combining_marks = "".join(char for char in set().union(*documents) if unicodedata.category(char).startswith("M"))
    word_char = rf"[\w{combining_marks}]"
    return rf"(?<!{word_char})[^\W\d_]{word_char}+(?!{word_char}|['’]t\b)"


def _count_words(documents: Collection[str], options: argparse.Namespace) -> tuple[Any, Any]:
    """Return the document-term count matrix, and the word of each column."""
    word_pattern = _build_word_pattern(documents)
    vectorizer = CountVectorizer(token_pattern=word_pattern, lowercase=False, min_df=options.min_documents)
    if options.stop_words is None:
        vectorizer.stop_words = list(_STOP_WORDS)
    else:
        vectorizer.stop_words = vectorizer.build_tokenizer()(_read_text(options.stop_words, options.encoding))
    try:
        return vectorizer.fit_transform(documents), vectorizer.get_feature_names_out()
    except ValueError:
        minimum = format_count(options.min_documents, "line")
        raise InputError(f"apart from stop words, no word is in {minimum} or more; see --min-documents") from None


def _iter_topic_rows(model: ThresholdedSVD, words: Any, word_count: int) -> Iterator[tuple[object, ...]]:
    for topic, (probabilities, catchwords) in enumerate(zip(model.components_, model.catchwords_, strict=True)):
        top_word_indices = np.argsort(-probabilities, kind="stable")[:word_count]
        document_count = np.count_nonzero(model.labels_ == topic)
        yield topic, document_count, " ".join(words[top_word_indices]), " ".join(words[catchwords[:word_count]])


def _iter_document_rows(
    model: ThresholdedSVD, counts: Any, line_numbers: Iterable[int]
) -> Iterator[tuple[object, ...]]:
    proportions = model.transform(counts).max(axis=1).round(3)
    for line_number, topic, proportion in zip(line_numbers, model.labels_.tolist(), proportions.tolist(), strict=True):
        yield (line_number, topic, proportion) if topic >= 0 else (line_number, None, None)
