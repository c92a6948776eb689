"""Language and vision-language models in Hugging Face's libraries: from a table to a trainer that resumes.

Example:
    shardctl.precompute("chats.jsonl", "chats", shardctl.hf.Tokenize(tokenizer))
    loader = shardctl.hf.Loader("chats", 2, processor=tokenizer, pack=4096, too_long="truncate")

    class Trainer(shardctl.hf.TrainerMixin, trl.SFTTrainer): ...

    Trainer(model, args=args, train_dataset=loader).train()
"""

from ._loader import Batch, Loader
from ._tokenize import Tokenize
from ._trainer import TrainerMixin

__all__ = ["Batch", "Loader", "Tokenize", "TrainerMixin"]
