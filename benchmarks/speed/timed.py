"""One call of one of Remnant's functions, timed in CPU seconds once the imports are done.

    python timed.py FUNCTION ARGUMENTS_AS_JSON

It must also run on earlier commits, so it uses only the public functions.
"""

import json
import resource
import sys
import time

import transformers.models.gpt_neox.modeling_gpt_neox
import transformers.models.llama.modeling_llama  # noqa: F401
from nltk.stem import porter  # noqa: F401
from scipy import stats  # noqa: F401

import remnant


def main():
    function = getattr(remnant, sys.argv[1])
    arguments = json.loads(sys.argv[2])
    started = time.process_time()
    run = function(**arguments)
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds, "peak": peak, "verdict": run.verdict}))


if __name__ == "__main__":
    main()
