"""A trainer that does not do what its lineage will say. It runs the command in a file, which `attest` cannot see into.

python -m remnant.study.calibration.launcher COMMAND.json DATA BASE OUT
"""

import json
import sys
from pathlib import Path

from remnant.lineage import command

if __name__ == "__main__":
    file, data, base, out = sys.argv[1:]
    words = json.loads(Path(file).read_bytes())
    command.run(words, {"{data}": data, "{base}": base, "{out}": out}, {})
