"""A pretrained sentence encoder: a tokenizer, and an ONNX graph of token or sentence embeddings."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched

import numpy as np

from hyperset_core.bundle.format import ENCODER_ARRAY_NAMES
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.inference.session import CPU_PROVIDER, Session
from hyperset_core.options import Device

MAX_TEXT_TOKENS = 128
MAX_TEXT_CHARACTERS = 1_000
RUN_TOKENS_PER_THREAD = 128  # keeps a run on a CPU to some tens of milliseconds
MAX_RUN_TOKENS = 8_192  # on a GPU, or with any number of threads
# The prefix of the operators that derive a quantization scale from the whole batch.
DYNAMIC_QUANTIZATION = b"DynamicQuantize"
INPUT_NAMES = "input_ids", "attention_mask", "token_type_ids"
EMBEDDING_CACHE_SIZE = 20_000
MICROSECONDS_PER_TEXT = 1_500
MICROSECONDS_PER_CHARACTER = 100


class SentenceEncoder:
    """Embeds texts with the tokenizer and the graph that are stored in a bundle's `arrays`."""

    def __init__(self, arrays: Arrays, device: Device, thread_count: int = 1) -> None:
        from tokenizers import Tokenizer

        graph, tokenizer_json = (arrays[name].tobytes() for name in ENCODER_ARRAY_NAMES)
        self._tokenizer = Tokenizer.from_str(tokenizer_json.decode()).compile()
        self.session = Session(graph, device, thread_count=thread_count)
        if DYNAMIC_QUANTIZATION in graph:
            self._max_run_tokens = 1  # so each run has one text
        elif self.session.provider == CPU_PROVIDER:
            cpu_run_tokens = RUN_TOKENS_PER_THREAD * (4 * thread_count - 3)
            self._max_run_tokens = min(cpu_run_tokens, MAX_RUN_TOKENS)
        else:
            self._max_run_tokens = MAX_RUN_TOKENS
        self._embedding_cache: dict[str, Floats] = {}

    def encode(self, texts: Sequence[str], progress: Callable[[int], object] = int) -> Floats:
        """Return the result of `encode_in_chunks(texts, progress)`, without yielding."""
        return run_to_completion(self.encode_in_chunks(texts, progress))

    def encode_in_chunks(
        self, texts: Sequence[str], progress: Callable[[int], object] = int
    ) -> Chunked[Floats]:
        """Return the unit-length embeddings of `texts`, as [texts, dim].

        Each run has texts of one token count, so none is padded. After each run, `progress` is
        called with its number of texts.
        """
        texts = [text[:MAX_TEXT_CHARACTERS] for text in texts]  # which also bounds the cache's keys
        embeddings = {text: self._embedding_cache.get(text) for text in texts}
        by_token_count: dict[int, list[tuple[str, list[int]]]] = defaultdict(list)
        for text, embedding in embeddings.items():
            if embedding is None:
                token_ids = self._tokenize(text)
                by_token_count[len(token_ids)].append((text, token_ids))
                yield
        for token_count, tokenized_texts in by_token_count.items():
            batch_size = max(1, self._max_run_tokens // token_count)
            for batch in batched(tokenized_texts, batch_size, strict=False):
                batch_texts, batch_token_ids = zip(*batch, strict=True)
                if len(self._embedding_cache) > EMBEDDING_CACHE_SIZE:
                    self._embedding_cache = {}
                vectors = self._embed_tokens(np.array(batch_token_ids, np.int64))
                batch_embeddings = dict(zip(batch_texts, vectors, strict=True))
                embeddings |= batch_embeddings
                self._embedding_cache |= batch_embeddings
                progress(len(batch))
                yield
        return np.array([embeddings[text] for text in texts], np.float32)

    def _tokenize(self, text: str) -> list[int]:
        """Return at most `MAX_TEXT_TOKENS` token ids of `text`: its prefix and its final token."""
        token_ids = self._tokenizer.encode(text, padding=None).ids or [0]
        return token_ids[:-1][: MAX_TEXT_TOKENS - 1] + token_ids[-1:]

    def _embed_tokens(self, token_ids: Ints) -> Floats:
        """Return [texts, dim] for `token_ids` [texts, tokens], mean-pooling any token outputs."""
        inputs = token_ids, np.ones_like(token_ids), np.zeros_like(token_ids)
        states = self.session.run(dict(zip(INPUT_NAMES, inputs, strict=True)))
        return l2_normalize(states.mean(1) if states.ndim == 3 else states)


def estimate_encoding_cost(texts: Sequence[str]) -> float:
    """Return the approximate CPU microseconds needed to encode `texts`."""
    return sum(
        MICROSECONDS_PER_TEXT + MICROSECONDS_PER_CHARACTER * min(len(text), MAX_TEXT_CHARACTERS)
        for text in texts
    )
