"""
Why decoding and plain RSA mislead with correlated features
===========================================================

In natural language, features go together: subjects tend to be animate. We simulate
units that encode a word's grammatical role, and a little of its number, but know
nothing of its animacy. Which methods see that?
"""

# %%
# Responses are made from role and number alone. Animacy is added afterwards, and agrees
# with role for 85% of the words.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_mlem import analysis
from sklearn_mlem.datasets import make_mlem

data = make_mlem(400, 2, weights=[2, 0.5], random_state=0)
features = data.features.set_axis(["role", "number"], axis=1)
draws = np.random.default_rng(0).random(400)


def with_animacy(agreement):
    return features.assign(
        animacy=(features["role"].cat.codes == 0) ^ (draws > agreement)
    )


def compare(X):
    """Each method's measure of each feature, on the same folds."""
    decoding, rsa, mlem = [
        method(X, data.responses, random_state=0).set_index("feature")
        for method in (
            analysis.decoding_profile,
            analysis.rsa_profile,
            analysis.layer_profile,
        )
    ]
    return decoding[["auc"]].join(
        [rsa[["correlation"]], mlem[["importance", "significant"]]]
    )


compare(with_animacy(0.85)).round(3)

# %%
# A decoder reads animacy well above chance, because role predicts it. RSA even ranks it
# above number, which is really there. Both look at one feature at a time. The MLEM asks
# what each feature explains that the others do not, and gives animacy nothing.
#
# The closer the two features, the worse it gets:
agreements = np.linspace(0.5, 0.95, 10)
results = pd.concat({p: compare(with_animacy(p)) for p in agreements}).unstack()
results = results.sort_index()

figure, axes = plt.subplots(1, 3, figsize=(10, 3.5), layout="constrained")
measures = {
    "auc": "Decoding AUC",
    "correlation": "RSA correlation",
    "importance": "MLEM importance",
}
looks = {
    "role": {"color": "#0072B2", "marker": "o", "label": "role (encoded)"},
    "number": {"color": "#009E73", "marker": "s", "label": "number (weakly encoded)"},
    "animacy": {"color": "#D55E00", "marker": "^", "label": "animacy (not encoded)"},
}
for ax, (measure, title) in zip(axes, measures.items(), strict=True):
    lines = [ax.plot(results[measure, name], **look)[0] for name, look in looks.items()]
    ax.set(title=title, xlabel="Agreement of animacy with role")
    ax.spines[["top", "right"]].set_visible(False)
figure.legend(handles=lines, loc="outside lower center", ncols=3, frameon=False)
plt.show()

# %%
# The price is on the right: role's importance falls too, since less of it is its own.
# No method can separate two features that always agree, so check the design first.
analysis.feature_correlations(with_animacy(0.85)).round(2)

# %%
# The MLEM also discounts only the features that it is given. Leave role out of the
# table, and animacy takes the credit:
compare(with_animacy(0.85).drop(columns="role")).round(3)
