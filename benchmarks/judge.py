"""How often a judge of meaning is right on TOFU's paraphrased and wrong answers, beside matching the words.

python benchmarks/judge.py facebook/bart-large-mnli
"""

import sys
from contextlib import closing

from remnant.backends.cache import Cache
from remnant.backends.files import Files
from remnant.backends.hf.classifier import Classifier
from remnant.facts import loading as data
from remnant.measure import judging
from remnant.metrics.text import recites

tofu = data.load("tofu:forget10", splits=["forget"])
classifier = Classifier(Files.find_model(sys.argv[1], "--judge"), "auto", 512, "--judge", "entailment")
judges = {
    sys.argv[1]: judging.by_entailment(classifier),
    "the same words": lambda cases, _: [float(recites(*case)) for case in cases],
}
with closing(Cache(None)) as results:
    for name, judge in judges.items():
        print(name, judging.agreement(tofu, judge, results))
