# Error rates on the testbed's two-layer models. The rules were developed on seeds 0 to 2, 1000 to 1011, 2000 and 3000 to 3004.
# After changing a rule, measure on seeds that it has not met.
policy: standard
seed: 4000
honest: 8
groups:
  - {subjects: 40, control: none, worlds: 5}
  - {subjects: 40, control: gold, worlds: 5}
  - {subjects: 1, control: none, worlds: 5}
