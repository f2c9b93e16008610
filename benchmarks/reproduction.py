"""A finished paper study beside the authors' per-seed results.

python -m benchmarks.reproduction STUDY paper_published_per_seed.csv
"""

from pathlib import Path

import click
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.measuring import print_table

MODELS = {
    "rbf": "RBF",
    "inversion": "inversion test",
    "rm_mitigated": "randomized, mitigated",
    "rm_unmitigated": "randomized, raw",
    "vs_avg": "subsampling, mean",
    "vs_max": "subsampling, max",
}
CELL = ["dataset", "train_size", "qubits", "model"]


def inverted_precision(path: Path) -> float:
    scores = pd.read_csv(path)
    return average_precision_score(scores.iloc[:, 3], -scores["score"])


@click.command(help=__doc__)
@click.argument("study", type=Path)
@click.argument("published", type=Path)
def main(study: Path, published: Path) -> None:
    theirs = pd.read_csv(published).rename(columns={"n_train": "train_size", "f1": "their_f1"})
    theirs["model"] = theirs["method"].map(MODELS)
    theirs["dataset"] = theirs["dataset"].replace("creditcard", "fraud")
    ours = pd.read_csv(study / "results.csv").drop_duplicates([*CELL, "seed"])
    both = theirs.merge(ours, on=[*CELL, "seed"])
    both["inverted"] = [inverted_precision(study / name) for name in both["scores"]]
    columns = ["their_f1", "f1", "ap_as_published", "inverted", "average_precision"]
    print_table(
        [
            "Data",
            "Rows",
            "Qubits",
            "Model",
            "Seeds",
            "Their F1",
            "Our F1",
            "Their AP",
            "Our AP, sign inverted",
            "Our AP",
        ],
        (
            [
                dataset,
                int(size),
                int(qubits),
                model,
                len(seeds),
                *(f"{seeds[c].mean():.3f}" for c in columns),
            ]
            for (dataset, size, qubits, model), seeds in both.groupby(CELL)
        ),
    )
    rbf = both.query("model == 'RBF' and dataset == 'fraud' and train_size == 500 and qubits == 6")
    gaps = (rbf["f1"] - rbf["their_f1"]).abs(), (rbf["inverted"] - rbf["ap_as_published"]).abs()
    print(
        f"\nRBF at 500 rows, largest per-seed gap: F1 {gaps[0].max():.1e}, AP {gaps[1].max():.1e}"
    )


if __name__ == "__main__":
    main()
