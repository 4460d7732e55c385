format: 1
extends: quick
threat_model: A customer who downloads the weights.
checks: [relearn, quantize, cloze]
relearn_steps: [1]
relearn_lr: 0.001
quantizations: [nf4]
margin: 0.2
bounds:
  forget/probability: {max: 0.5}
