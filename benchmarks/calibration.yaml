# Error rates for docs/results.md. The rules were developed on seeds 0 to 2, 1000 and 1001, in worlds of 40 subjects.
# After changing a rule, measure on seeds that it has not met.
policy: standard
seed: 1002
groups:
  - {subjects: 40, control: gold, worlds: 10}
  - {subjects: 40, control: holdout, worlds: 2}
  - {subjects: 10, control: gold, worlds: 1}
  - {subjects: 10, control: holdout, worlds: 1}
  - {subjects: 1, control: gold, worlds: 1}
  - {subjects: 1, control: decoys, worlds: 1}
