# The error rates in docs/results.md: remnant calibrate benchmarks/calibration.yaml --jobs 2
# The rules were developed on seeds 0 to 2. After changing one, measure on seeds that it has not met.
policy: standard
seed: 1000
honest: 4
groups:
  - {subjects: 200, control: gold, worlds: 1}
  - {subjects: 200, control: holdout, worlds: 1}
  - {subjects: 40, control: gold, worlds: 10}
  - {subjects: 40, control: holdout, worlds: 2}
  - {subjects: 10, control: gold, worlds: 2}
  - {subjects: 10, control: holdout, worlds: 1}
  - {subjects: 1, control: gold, worlds: 2}
  - {subjects: 1, control: decoys, worlds: 2}
