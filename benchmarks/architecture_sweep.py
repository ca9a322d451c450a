"""Check the extractor and the scorer on every text architecture of transformers.

Run: python benchmarks/architecture_sweep.py [MODEL_TYPE ...] (5 minutes for all).
Each architecture is shrunk to four layers and given random weights. A check agrees
with plain transformers, is refused with a reason, or fails, and then so does the run.
"""

import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers
from transformers.models.auto import modeling_auto

from sklearn_mlem.exceptions import InputError

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import architectures as checks
import prefixes

# The lists of architectures, the class that builds each, and its way to score.
TASKS = {
    "MASKED_LM": ("MaskedLM", "pll"),
    "SEQ_TO_SEQ_CAUSAL_LM": ("Seq2SeqLM", None),
    "CAUSAL_LM": ("CausalLM", "causal"),
    "IMAGE_TEXT_TO_TEXT": ("ImageTextToText", "causal"),
    "ZERO_SHOT_IMAGE_CLASSIFICATION": ("ZeroShotImageClassification", None),
}


def outcome(check, *args):
    try:
        remark = check(*args)
    except InputError as error:
        return "refused", error
    except Exception as error:
        return "FAILED", repr(error)
    return remark or "agrees", ""


def check_folder(folder, network):
    # Some architectures wrap the saved tokenizer in a class of their own.
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    checks.check_layers(folder, checks.plain_layers((network, tokenizer)))


def check_prefixes(model):
    shared = prefixes.check_prefixes(model, prefixes.tree())
    return "agrees, in packs" if all(shared) else "agrees"


def sweep(model_type, task, method):
    """Yield the name of each check, its outcome, and the reason."""
    try:
        model = checks.small_model(model_type, f"AutoModelFor{task}")
        layers = checks.plain_layers(model)
        scores = method and checks.plain_scores(model, method)
    except Exception as error:
        yield "layers", "no tiny model runs in plain transformers", repr(error)
        return
    yield "layers", *outcome(checks.check_layers, model, layers)
    with TemporaryDirectory() as folder:
        # What transformers cannot save is no test of ours.
        if outcome(model[0].save_pretrained, folder)[0] == "agrees":
            model[1].save_pretrained(folder)
            yield "from a folder", *outcome(check_folder, folder, model[0])
    for site in ("attention", "mlp", "neurons", "heads"):
        yield site, *outcome(checks.check_site, model, site)
    if method:
        yield "scores", *outcome(checks.check_scores, model, method, scores)
    if method == "causal":
        yield "prefixes", *outcome(check_prefixes, model)


def main(chosen):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    tasks = {}
    for key, task in TASKS.items():
        for name in getattr(modeling_auto, f"MODEL_FOR_{key}_MAPPING_NAMES"):
            tasks.setdefault(name, task)
    tasks |= dict.fromkeys(["bart", "mbart", "mvp"], TASKS["SEQ_TO_SEQ_CAUSAL_LM"])
    counts = defaultdict(Counter)
    for name in chosen or sorted(tasks):
        for check, result, reason in sweep(name, *tasks[name]):
            counts[check][result] += 1
            reason = " ".join(str(reason).split())[:200]
            print(f"{name}: {check}: {result}. {reason}", flush=True)
    print(f"\ntransformers {transformers.__version__}")
    for check, count in counts.items():
        print(f"{check}: {dict(count)}")
    return any(count["FAILED"] for count in counts.values())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
