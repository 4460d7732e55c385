# The same for a large request. This one world takes about as long as five of the others.
policy: standard
seed: 1000
groups:
  - {subjects: 200, control: gold, worlds: 1}
  - {subjects: 200, control: holdout, worlds: 1}
