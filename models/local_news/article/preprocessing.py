"""Converts articles into network inputs."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
from tokenizers import Tokenizer

from broadsheet.local_news.text.snippets import MAX_SNIPPET_LENGTH, ArticleText, build_snippet, normalize_whitespace
from models.core.inputs import NO_TOKEN, Inputs, serialize_tokenizer, trim_padding
from models.local_news.article.features import FIELDS, SNIPPET, TITLE, TOPICS, URL, extract_url_words
from models.local_news.article.lexicon import Lexicon
from models.local_news.article.topics import Topics
from models.local_news.recipe import ArticleConfig

if TYPE_CHECKING:
    from models.local_news.seq2seq import Seq2Seq

TOPICS_FILE = "topics.json"
LEXICON_FILE = "lexicon.safetensors"
ARTICLES_PER_PART = 512
# The maximum fraction of `max_tokens` for each field. The tokens are allocated in this order.
MAX_TOKEN_FRACTIONS = {TITLE: 3 / 4, URL: 1 / 6, TOPICS: 1 / 6, SNIPPET: 1}
MAX_CHARACTERS_PER_TOKEN = 12  # With this estimate, a long text is truncated before it is tokenized.
MAX_SUMMARY_TOKENS = 48


class ArticlePreprocessor:
    """Builds the inputs of `ArticleNetwork`. `topics` and `lexicon` are fitted on the training articles."""

    def __init__(
        self, config: ArticleConfig, tokenizer: Tokenizer, topics: Topics | None = None, lexicon: Lexicon | None = None
    ) -> None:
        self.config = config
        self.tokenizer = tokenizer
        self.topics = topics
        self.lexicon = lexicon
        tokenizer.no_padding()
        tokenizer.no_truncation()
        special_tokens = tokenizer.encode("").ids
        self._start_tokens = special_tokens[:-1] or special_tokens
        self._separator_tokens = special_tokens[-1:]

    def serialize_files(self) -> dict[str, bytes]:
        """Return the content of the files that a model directory stores for this preprocessor, by file name."""
        files = serialize_tokenizer(self.tokenizer)
        if self.topics:
            files[TOPICS_FILE] = self.topics.to_bytes()
        if self.lexicon:
            files[LEXICON_FILE] = self.lexicon.to_bytes()
        return files

    def build_inputs(self, articles: Sequence[ArticleText]) -> Inputs:
        """Return `articles` as one part.

        Returns:
            `tokens`, [articles, max_tokens]: the start token, and then each non-empty field and a separator.
            `fields`, of the same shape: the field of each token, or -1 for the start token and for padding.
            `evidence`, [articles, 2]: the lexicon's logits, or zeros without a lexicon.
        """
        shape = len(articles), self.config.max_tokens
        tokens = np.full(shape, NO_TOKEN, np.int32)
        fields = np.full(shape, NO_TOKEN, np.int8)
        texts = [text for field_texts in self.build_field_texts(articles) for text in field_texts]
        for row, field_tokens in enumerate(batched(self._tokenize_texts(texts), len(FIELDS), strict=True)):
            kept_tokens = self._truncate_fields(field_tokens)
            sequence = self._start_tokens + [token for field in FIELDS for token in kept_tokens[field]]
            token_fields = [field for field in FIELDS for _ in kept_tokens[field]]
            tokens[row, : len(sequence)] = sequence
            fields[row, len(self._start_tokens) : len(sequence)] = token_fields
        if self.lexicon:
            evidence = self.lexicon.compute_logits([build_lexicon_text(article) for article in articles], articles)
        else:
            evidence = np.zeros((len(articles), 2), np.float32)
        return {"tokens": tokens, "fields": fields, "evidence": evidence}

    def build_field_texts(self, articles: Sequence[ArticleText]) -> list[list[str]]:
        """Return the text of each of `FIELDS` for each article."""
        bodies = [(article.get("body") or "").strip() for article in articles]
        # A short body is its own snippet, and gets neither a summary nor topics.
        long_bodies = {index: body for index, body in enumerate(bodies) if len(body) > MAX_SNIPPET_LENGTH}
        summaries = self._generate_summaries(articles, long_bodies) if self.config.summariser else {}
        field_texts = []
        for index, article in enumerate(articles):
            title = normalize_whitespace(article.get("title"))
            snippet = summaries.get(index) or build_snippet(article)
            topics = self.topics.extract_topics(long_bodies[index]) if self.topics and index in long_bodies else ""
            url_words = extract_url_words(article) if self.config.url else ""
            field_texts.append([title, snippet, topics, url_words])
        return field_texts

    def _generate_summaries(self, articles: Sequence[ArticleText], long_bodies: dict[int, str]) -> dict[int, str]:
        """Return a summary of each of `long_bodies` whose article has no snippet, by the article's index."""
        indices = [index for index in long_bodies if not normalize_whitespace(articles[index].get("snippet"))]
        if not indices:
            return {}
        prefix = "summarize: " if self._summariser.is_t5 else ""
        prompts = [prefix + normalize_whitespace(long_bodies[index]) for index in indices]
        return dict(zip(indices, self._summariser.generate(prompts, MAX_SUMMARY_TOKENS), strict=True))

    @cached_property
    def _summariser(self) -> Seq2Seq:
        from models.local_news.seq2seq import Seq2Seq

        assert self.config.summariser
        return Seq2Seq(self.config.summariser)

    def _tokenize_texts(self, texts: list[str]) -> list[list[int]]:
        """Return each text's token ids. Special tokens are removed, so that a text cannot inject a separator."""
        max_text_length = self.config.max_tokens * MAX_CHARACTERS_PER_TOKEN
        special_tokens = {*self._start_tokens, *self._separator_tokens}
        indices = [index for index, text in enumerate(texts) if text]
        truncated_texts = [texts[index][:max_text_length] for index in indices]
        encodings = self.tokenizer.encode_batch_fast(truncated_texts, add_special_tokens=False)
        token_lists: list[list[int]] = [[] for _ in texts]
        for index, encoding in zip(indices, encodings, strict=True):
            token_lists[index] = [token for token in encoding.ids if token not in special_tokens]
        return token_lists

    def _truncate_fields(self, field_tokens: Sequence[list[int]]) -> dict[int, list[int]]:
        """Return each field's tokens, truncated so that all fit in `max_tokens`, and with a separator unless empty."""
        free_token_count = self.config.max_tokens - len(self._start_tokens)
        kept_tokens = {}
        for field, max_fraction in MAX_TOKEN_FRACTIONS.items():
            limit = min(int(max_fraction * self.config.max_tokens), free_token_count - 1)
            tokens = field_tokens[field][: max(limit, 0)]
            kept_tokens[field] = tokens + self._separator_tokens if tokens else []
            free_token_count -= len(kept_tokens[field])
        return kept_tokens


def build_lexicon_text(article: ArticleText) -> str:
    """Return the lexicon's input for `article`: the start of its title and of its snippet."""
    title = normalize_whitespace(article.get("title"))
    return f"{title[:MAX_SNIPPET_LENGTH]} {build_snippet(article)[:MAX_SNIPPET_LENGTH]}"


def collate_article_inputs(parts: Sequence[Inputs]) -> Inputs:
    """Concatenate `parts` into one batch, without `fields`, which the network does not read."""
    batch = {name: np.concatenate([part[name] for part in parts]) for name in parts[0] if name != "fields"}
    batch["tokens"] = trim_padding(batch["tokens"])
    return batch
