"""Loading the sentence encoder for a training run, and encoding texts with it."""

from functools import cached_property
from hashlib import blake2b

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from hyperset_core.bundle.format import ENCODER_ARRAY_NAMES
from hyperset_core.data.ragged import Arrays, Floats
from hyperset_core.errors import InputError, Option
from hyperset_core.inference.sentences import MAX_TEXT_TOKENS, SentenceEncoder
from hyperset_core.inference.session import start_on_device
from hyperset_core.options import Device
from hyperset_training.encoder_files import load_encoder_files
from hyperset_training.run import TrainingRun

NO_ENCODER = "none"
AUTO_ENCODER = "auto"
DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
PROBE_TEXTS = "red", "blue", "a " * MAX_TEXT_TOKENS  # a batch, and a text of the maximum length
MIN_LETTER_FRACTION = 0.7


class LazySentenceEncoder:
    """The encoder that `name` selects.

    A user-specified encoder is loaded eagerly, and raises `InputError` on failure. The default is
    loaded when `is_available` is first read, and a failure only adds a note to `run`.
    """

    def __init__(self, name: str, run: TrainingRun) -> None:
        self._is_default = name.lower() == AUTO_ENCODER
        self._source = DEFAULT_ENCODER if self._is_default else name
        self._run = run
        self.arrays: Arrays = {}  # for the bundle
        self.label = ""  # for the manifest: NAME@REVISION
        if not self._is_default:
            self._encoder = self._load_encoder()

    @cached_property
    def _encoder(self) -> SentenceEncoder | None:
        return self._load_encoder()

    def _load_encoder(self) -> SentenceEncoder | None:
        """Return the encoder, or None if it is disabled or the default one fails to load."""
        if self._source.lower() == NO_ENCODER:
            return None
        try:
            with self._run.track_stage("Loading the text encoder"):
                files = load_encoder_files(self._source)
                encoder = _start_run_encoder(files.arrays, self._run)
        except Exception as error:  # the hub, ONNX and the tokenizer share no exception type
            message = f"The text encoder {self._source} could not be loaded"
            if not self._is_default:
                raise InputError(
                    t"{message}: {_format_cause(error)}. Correct {Option('text_encoder')} or "
                    t"HYPERSET_TEXT_ENCODER, or pass {Option('text_encoder', NO_ENCODER)}."
                ) from error
            self._run.notes.append(
                f"{message}, so training went on without it: {_format_cause(error)}."
            )
            return None
        self.arrays = files.arrays
        self.label = files.label
        return encoder

    @property
    def is_available(self) -> bool:
        return self._encoder is not None

    def encode_texts(self, texts: list[str], title: str) -> Floats:
        """Return the [texts, dim] embeddings of `texts`, with a progress bar named `title`."""
        assert self._encoder
        return _encode_with_progress(self._encoder, texts, title, self._run)


class BundledSentenceEncoder:
    """The encoder in `bundle_arrays`, which is loaded only if a text is not in their cache.

    The cache is the result of `build_embedding_cache`. A bundle may have none.
    """

    is_available = True

    def __init__(self, bundle_arrays: Arrays, run: TrainingRun) -> None:
        self.arrays = {name: bundle_arrays[name] for name in ENCODER_ARRAY_NAMES}
        self._run = run
        self._embedding_by_digest: dict[int, Floats] = {}
        if "sentence_cache_digests" in bundle_arrays:
            digests = bundle_arrays["sentence_cache_digests"].tolist()
            embeddings = bundle_arrays["sentence_cache_embeddings"]
            self._embedding_by_digest = dict(zip(digests, embeddings, strict=True))

    @cached_property
    def _encoder(self) -> SentenceEncoder:
        return _start_run_encoder(self.arrays, self._run)

    def encode_texts(self, texts: list[str], title: str) -> Floats:
        """Return the [texts, dim] embeddings of `texts`, with a progress bar named `title`."""
        cache = self._embedding_by_digest
        digests = _hash_texts(texts).tolist()
        new_texts = {
            digest: text for digest, text in zip(digests, texts, strict=True) if digest not in cache
        }
        if new_texts:
            vectors = _encode_with_progress(
                self._encoder, list(new_texts.values()), title, self._run
            )
            cache.update(zip(new_texts, vectors, strict=True))
        return np.array([cache[digest] for digest in digests], np.float32)


type TextEncoder = LazySentenceEncoder | BundledSentenceEncoder


def build_embedding_cache(
    texts: list[str], embeddings: Floats, dtype: DTypeLike = np.float16
) -> Arrays:
    """Return bundle arrays with the [texts, dim] `embeddings` in `dtype`, by digest of `texts`."""
    digests, indices = np.unique(_hash_texts(texts), return_index=True)
    return {
        "sentence_cache_digests": digests,
        "sentence_cache_embeddings": embeddings[indices].astype(dtype),
    }


def _hash_texts(texts: list[str]) -> NDArray[np.uint64]:
    """Return a 64-bit digest of each of `texts`."""
    digests = (blake2b(text.encode(errors="surrogatepass"), digest_size=8) for text in texts)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")


def _encode_with_progress(
    encoder: SentenceEncoder, texts: list[str], title: str, run: TrainingRun
) -> Floats:
    """Return `encoder`'s embeddings of `texts`, with a progress bar named `title` in `run`."""
    task = run.progress.add_task(title, total=len(texts))
    vectors = encoder.encode(texts, lambda count: run.progress.advance(task, count))
    run.progress.update(task, completed=len(texts))
    return vectors


def _start_run_encoder(arrays: Arrays, run: TrainingRun) -> SentenceEncoder:
    """Return the encoder in `arrays`, on a GPU if `run` has one that ONNX Runtime can use."""
    return start_on_device(
        Device.CPU if run.device.type == "cpu" else Device.AUTO,
        lambda device: _start_encoder(arrays, device),
    )


def _start_encoder(arrays: Arrays, device: Device) -> SentenceEncoder:
    """Create the encoder, and check that it returns one finite vector for each of `PROBE_TEXTS`."""
    encoder = SentenceEncoder(arrays, device, torch.get_num_threads())
    embeddings = encoder.encode(PROBE_TEXTS)
    if embeddings.ndim != 2 or not np.isfinite(embeddings).all():
        raise ValueError(
            "its first output must be finite, and [texts, tokens, dim] or [texts, dim]"
        )
    return encoder


def _format_cause(error: BaseException) -> str:
    """Return the message of the root cause, as Hugging Face's client wraps it in a generic one."""
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(error).split())[:500].rstrip(".") or type(error).__name__


def is_natural_language(texts: list[str]) -> bool:
    """Return whether most `texts` are mainly letters and spaces, unlike codes and hashes."""
    alphabetic_count = sum(1 for text in texts if _is_mainly_alphabetic(text))
    return 2 * alphabetic_count > len(texts)


def _is_mainly_alphabetic(text: str) -> bool:
    letter_count = sum(character.isalpha() or character == " " for character in text)
    return len(text) > 1 and letter_count > MIN_LETTER_FRACTION * len(text)
