"""One call of one of Remnant's functions, timed in CPU seconds once the imports are done.

    python timed.py FUNCTION ARGUMENTS_AS_JSON

It must also run on earlier commits, so it calls only the public functions.
"""

import json
import resource
import sys
import time
from collections import Counter
from functools import partial
from importlib.util import find_spec

import torch
import transformers.models.gpt_neox.modeling_gpt_neox
import transformers.models.llama.modeling_llama  # noqa: F401
from nltk.stem import porter  # noqa: F401
from scipy import stats  # noqa: F401

import remnant


class Arithmetic:
    """Counts tokens, and the operations of the linear layers. A pass with gradients costs three without."""

    def __init__(self):
        self.operations = 0
        self.tokens = Counter()
        torch.nn.modules.module.register_module_forward_hook(self._after_module)
        if find_spec("remnant.backends.hf.head"):
            from remnant.backends.hf import head

            head.token_logprobs = partial(self._blockwise, head.token_logprobs)

    def _add(self, states, weight):
        self.operations += 2 * states.numel() * len(weight) * (3 if torch.is_grad_enabled() else 1)
        if len(weight) == self._vocabulary:
            self._count("predicted", states.shape[:-1].numel())

    def _count(self, what, tokens):
        self.tokens[f"{what} in {'training' if torch.is_grad_enabled() else 'measuring'}"] += tokens

    def _after_module(self, module, inputs, _):
        if isinstance(module, torch.nn.Linear):
            self._add(inputs[0], module.weight)
        elif isinstance(module, torch.nn.Embedding):
            self._vocabulary = module.num_embeddings
            self._count("read", inputs[0].numel())

    def _blockwise(self, token_logprobs, states, weight, *others):
        self._add(states, weight)
        return token_logprobs(states, weight, *others)


def main():
    function = getattr(remnant, sys.argv[1])
    arguments = json.loads(sys.argv[2])
    arithmetic = Arithmetic()
    started = time.process_time()
    run = function(**arguments)
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    work = {"operations": arithmetic.operations, "tokens": arithmetic.tokens}
    print(json.dumps({"seconds": seconds, "peak": peak, "verdict": run.verdict} | work))


if __name__ == "__main__":
    main()
