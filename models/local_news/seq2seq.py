"""A Hugging Face sequence-to-sequence model, for translation and summarization."""

from itertools import batched

import torch

from broadsheet.errors import BroadsheetError, format_single_line
from models.devices import get_default_device

BATCH_SIZE = 16
MAX_PROMPT_TOKENS = 512
# The maximum fraction of a text's characters that may be out of vocabulary. Beyond it, the model would hallucinate.
MAX_UNKNOWN_FRACTION = 0.1


class Seq2Seq:
    """The model `name`, a hub id or a directory, on the default device."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        except Exception as error:  # The hub and transformers each raise their own exception types.
            reason = format_single_line(error)[:300]
            raise BroadsheetError(f"cannot use {name} as a sequence-to-sequence model: {reason}") from error
        self._model = model.to(get_default_device()).eval()
        self.is_t5 = "t5" in model.config.model_type  # A T5 model reads its task from a prefix of the prompt.

    def can_tokenize(self, text: str) -> bool:
        """Return whether at most `MAX_UNKNOWN_FRACTION` of `text` becomes the unknown token."""
        encoding = self._tokenizer(text, return_offsets_mapping=True, add_special_tokens=False, verbose=False)
        spans = zip(encoding["input_ids"], encoding["offset_mapping"], strict=True)
        unknown_length = sum(end - start for token, (start, end) in spans if token == self._tokenizer.unk_token_id)
        return unknown_length <= MAX_UNKNOWN_FRACTION * len(text)

    @torch.inference_mode()
    def generate(
        self, prompts: list[str], max_new_tokens: int | None = None, *, allow_truncated: bool = True
    ) -> list[str]:
        """Return an output for each prompt. Decoding is greedy, so that outputs are deterministic and can be cached.

        Args:
            prompts: The input texts.
            max_new_tokens: The maximum token count of an output. The default is twice that of the batch's longest
                prompt.
            allow_truncated: If false, an output that reaches that maximum is returned as an empty string.
        """
        outputs = [""] * len(prompts)
        indices_by_length = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        for batch_indices in batched(indices_by_length, BATCH_SIZE, strict=False):
            batch = self._tokenizer(
                [prompts[index] for index in batch_indices],
                padding=True,
                truncation=True,
                max_length=MAX_PROMPT_TOKENS,
                return_tensors="pt",
            ).to(self._model.device)
            limit = max_new_tokens or 2 * batch["input_ids"].shape[1]
            tokens = self._model.generate(**batch, max_new_tokens=limit, min_length=0, do_sample=False, num_beams=1)
            texts = self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
            # Position 0 is the decoder's start token, and at position `limit` some models force the end token.
            has_end_token = (tokens[:, 1:limit] == self._tokenizer.eos_token_id).any(dim=1)
            for index, text, is_complete in zip(batch_indices, texts, has_end_token.tolist(), strict=True):
                if is_complete or allow_truncated:
                    outputs[index] = text.strip()
        return outputs
