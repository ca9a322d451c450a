"""
From a treebank to a profile
============================

What shapes BERT's response to a word in its sentence?

The stimuli here are the words of twenty sentences, which were written for this example
and are model-labelled. A real treebank goes through the same steps.
"""

# %%
# A treebank gives each word its part of speech, and the place of the word that it
# depends on, which is 0 for the root. We write ours as a CoNLL-U file, with ``_`` for
# the fields that it lacks.
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

from sklearn_mlem import HFActivationExtractor, analysis, datasets, plot

TREEBANK = """\
The/DET/3 old/ADJ/3 ferry/NOUN/4 leaves/VERB/0 at/ADP/6 dawn/NOUN/4
She/PRON/2 painted/VERB/0 every/DET/4 door/NOUN/2 in/ADP/7 that/DET/7 street/NOUN/4
Cold/ADJ/2 rain/NOUN/3 fell/VERB/0 on/ADP/6 empty/ADJ/6 fields/NOUN/3
After/ADP/2 lunch/NOUN/4 we/PRON/4 repaired/VERB/0 a/DET/7 rusty/ADJ/7 gate/NOUN/4
Nobody/PRON/2 trusts/VERB/0 this/DET/5 narrow/ADJ/5 bridge/NOUN/2
Some/DET/2 children/NOUN/3 hid/VERB/0 behind/ADP/6 heavy/ADJ/6 curtains/NOUN/3
He/PRON/2 sent/VERB/0 them/PRON/2 another/DET/6 angry/ADJ/6 letter/NOUN/2
Near/ADP/3 the/DET/3 river/NOUN/6 tall/ADJ/5 trees/NOUN/6 grow/VERB/0
I/PRON/2 found/VERB/0 it/PRON/2 under/ADP/7 a/DET/7 flat/ADJ/7 stone/NOUN/2
Each/DET/2 visitor/NOUN/3 brought/VERB/0 fresh/ADJ/5 bread/NOUN/3 for/ADP/7 us/PRON/3
They/PRON/2 walked/VERB/0 through/ADP/5 deep/ADJ/5 snow/NOUN/2
Hungry/ADJ/2 birds/NOUN/3 followed/VERB/0 him/PRON/3 across/ADP/7 the/DET/7 bay/NOUN/3
You/PRON/2 owe/VERB/0 me/PRON/2 an/DET/6 honest/ADJ/6 answer/NOUN/2
During/ADP/2 winter/NOUN/5 those/DET/4 shops/NOUN/5 close/VERB/0
No/DET/3 careful/ADJ/3 driver/NOUN/4 ignores/VERB/0 ice/NOUN/4
Everyone/PRON/2 laughed/VERB/0 at/ADP/6 that/DET/6 terrible/ADJ/6 joke/NOUN/2
Smoke/NOUN/2 rose/VERB/0 from/ADP/6 a/DET/6 distant/ADJ/6 farm/NOUN/2
These/DET/3 young/ADJ/3 doctors/NOUN/4 work/VERB/0 without/ADP/6 sleep/NOUN/4
Something/PRON/2 moved/VERB/0 inside/ADP/6 the/DET/6 dark/ADJ/6 cellar/NOUN/2
With/ADP/3 great/ADJ/3 patience/NOUN/5 she/PRON/5 taught/VERB/0 them/PRON/5
"""
lines = []
for sentence in TREEBANK.splitlines():
    for place, token in enumerate(sentence.split(), start=1):
        word, tag, head = token.split("/")
        lines.append(f"{place}\t{word}\t_\t{tag}\t_\t_\t{head}\t_\t_\t_")
    lines.append("")

with TemporaryDirectory() as folder:
    path = Path(folder, "twenty.conllu")
    path.write_text("\n".join(lines))
    data = datasets.read_conllu(path)
data.features.head(6)

# %%
# Each stimulus is a word's span in its sentence. The words of one sentence share their
# context, so the sentences are the groups. Some words recur, so the words are the
# items.
responses = HFActivationExtractor(cache=True).transform_layers(data.stimuli)
profile = analysis.layer_profile(
    data.features,
    responses,
    groups=data.groups,
    items=data.words,
    confidence=0.95,
    random_state=0,
)
plot.ProfileDisplay(profile).plot(score=True)
plt.show()

# %%
# A word's part of speech and its position matter most, and about equally. Its length
# fades in the later layers. Its depth in the tree adds nothing that these few sentences
# can show. ``significant`` speaks of new sentences, and ``significant_items`` of new
# words:
columns = ["feature", "importance", "significant", "significant_items"]
profile.query("layer == 2")[columns].round(3)
