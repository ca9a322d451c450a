"""Profile BERT on a treebank, with a control: the figures of doc/corpora.rst."""

import argparse
import time
from functools import partial

import numpy as np

from sklearn_mlem import HFActivationExtractor, MLEMRegressor, analysis, datasets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", help="a CoNLL-U file")
    data = datasets.read_conllu(parser.parse_args().treebank, punctuation=False)
    layers = HFActivationExtractor(cache=True).transform_layers(data.stimuli)
    profile = partial(analysis.layer_profile, groups=data.groups, random_state=0)

    start = time.process_time()
    effects = MLEMRegressor(stimulus_effects=True)
    table = profile(data.features, layers, estimator=effects, items=data.words)
    print(f"{len(layers):,} words took {time.process_time() - start:.0f} s of CPU")
    for column in ("importance", "pvalue", "pvalue_items"):
        wide = table.pivot(index="feature", columns="layer", values=column)
        print(f"\n{column}\n{wide.round(3).to_string()}")

    rng = np.random.default_rng(0)
    number = data.features.pop("Number").to_numpy(object)
    for rows in data.features.groupby("part_of_speech", observed=True).indices.values():
        number[rows] = rng.permutation(number[rows])
    control = data.features.assign(shuffled_number=number)
    for model in (MLEMRegressor(), effects):
        table = profile(control, layers[:, 2], estimator=model).set_index("feature")
        rows = table.loc[["part_of_speech", "shuffled_number"]]
        print(f"\n{model}, layer 2\n{rows[['importance', 'pvalue']]}")


if __name__ == "__main__":
    main()
