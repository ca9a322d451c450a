"""
Nested cross-validation in a pipeline
=====================================

Which layer of BERT do the features explain best, and how well on sentences that took no
part in that choice?

With an extractor as ``response_transformer``, ``y`` is the sentences and the layer is a
parameter like any other. The cache runs each sentence through the model once.
"""

# %%
import matplotlib.pyplot as plt
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline

from sklearn_mlem import (
    HFActivationExtractor,
    MLEMRegressor,
    PairwiseFeatureTransformer,
)
from sklearn_mlem.datasets import make_short_sentences

data = make_short_sentences()
model = make_pipeline(
    PairwiseFeatureTransformer(),
    MLEMRegressor(response_transformer=HFActivationExtractor(cache=True)),
)

# %%
# The folds must be shuffled, since the sentences come in the grammar's order, and
# scikit-learn's ``cv=3`` would not do it. ``scoring`` stays at None, to score pairs.
layers = [2, 4, 6, 8, 10, 12]
folds = KFold(3, shuffle=True, random_state=0)
grid = {"mlemregressor__response_transformer__layer": layers}
search = GridSearchCV(model, grid, cv=folds)
nested = cross_validate(
    search, data.features, data.sentences, cv=folds, return_estimator=True
)
print("Held-out R² of the chosen layer:", nested["test_score"].round(3))

# %%
# All three searches choose layer 10, and it does about as well on the sentences that
# they never saw.
figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
for fitted, score in zip(nested["estimator"], nested["test_score"], strict=True):
    (inner,) = ax.plot(layers, fitted.cv_results_["mean_test_score"], "C0.-")
    (outer,) = ax.plot(layers[fitted.best_index_], score, "k*", markersize=11)
ax.legend([inner, outer], ["inner searches", "outer tests of the chosen layer"])
ax.set(xlabel="Layer", ylabel="Held-out R² over pairs")
plt.show()
