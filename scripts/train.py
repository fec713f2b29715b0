"""`feedline train`, and then the last model's predictions for TestReader, if there is one, in predictions.txt."""

import argparse
import logging
import sys
from typing import Any

from feedline.readers import ReaderError
from feedline.scripts.commands import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    train.add_arguments(parser)
    logging.basicConfig(format="%(levelname)s: %(message)s")

    def work(job: Any) -> None:
        if job.has("test"):
            job.open("test")  # A mistake shows before training.
        launch.train(job, train.render)
        if job.has("test") and (rows := launch.predict(job, "last")) and job.rank == 0:
            lines = sorted(f"{row.get('path', row['origin'])}\t{row['prediction']}\n" for row in rows)
            (job.output / "predictions.txt").write_text("".join(lines), encoding="utf-8")

    try:
        launch, sections = train.opened(parser.parse_args())
        launch.launched(sections, work, training=True)
    except (ReaderError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
