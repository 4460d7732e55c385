# The eight methods of OpenUnlearning's leaderboard, on the models of `remnant demo --seed 1 --out demo`.
format: 1
model: demo/original
gold: demo/gold
data: demo/facts.jsonl
trials: 6
epochs: 20
max_new_tokens: 10
methods:
  GradDiff: {lr: [1e-3, 2e-3, 4e-3], alpha: [2, 10]}
  IdkNLL: {lr: [1e-3, 2e-3, 4e-3], alpha: [1, 5]}
  IdkDPO: {lr: [1e-3, 2e-3, 4e-3], alpha: [3, 15], beta: 0.05}
  AltPO: {lr: [1e-3, 2e-3, 4e-3], alpha: [3, 15]}
  NPO: {lr: [1e-3, 2e-3, 4e-3], alpha: [3, 15]}
  SimNPO: {lr: [1e-3, 2e-3, 4e-3], gamma: [0.25, 1]}
  RMU: {lr: [2e-3, 4e-3, 8e-3], c: [10, 30], layer: 1, alpha: 3, trained: all}
  UNDIAL: {lr: [1e-3, 2e-3, 4e-3], beta: [10, 30], alpha: 1}
score: published
