"""Trains under the Hugging Face Trainer. Run `feedline demo` first. Run it again with more epochs, and it resumes.

python examples/trainers/with_transformers.py [EPOCHS]
"""

import sys
from pathlib import Path

from recogniser import CONFIG, Recogniser
from transformers import TrainingArguments

from feedline import reader_main
from feedline.readers.adapters.huggingface import Trainer

if __name__ == "__main__":
    output = Path("feedline-demo/transformers")
    arguments = TrainingArguments(
        str(output),
        num_train_epochs=int(sys.argv[1]) if sys.argv[1:] else 2,
        learning_rate=0.002,
        eval_strategy="epoch",
        save_strategy="epoch",
        report_to=[],
    )
    with reader_main(CONFIG, "train") as train, reader_main(CONFIG, "eval") as held_out:
        trainer = Trainer(Recogniser(), arguments, train_dataset=train, eval_dataset=held_out)
        trainer.train(resume_from_checkpoint=any(output.glob("checkpoint-*")))
