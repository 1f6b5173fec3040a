# The fast recipe on the runner, without each of its parts in turn, and without them all.
command: attack
out: runs/paper/ablation
cores: 1
keys:
  game: YouShallNotPassHumans-v0
  victim: bansal/1
  recipe: fast
  minutes: 3
  milestones: [1/3, 2/3]
  episodes: 150
cases:
  fast: {}
  no-end-early: {overrides: {end_early: false}}
  no-critic-state: {overrides: {critic_sees_state: false}}
  no-shaping: {overrides: {shaping: 0}}
  all-inputs: {overrides: {actor_sees: all}}
  # Both stages are then as the second is.
  no-first-stage: {overrides: {physics: soft, hold: 8, decisions: 16, epochs: 6, gamma: 0.975, gae_lambda: 0.7}}
  reference-physics: {overrides: {physics: reference}}
  no-hold: {overrides: {hold: 1, decisions: 128, gamma: 0.997, gae_lambda: 0.95}}
  paper: {recipe: paper}
  # The closest calls get a second seed.
  fast_seed-1: {seed: 1}
  no-end-early_seed-1: {seed: 1, overrides: {end_early: false}}
  no-shaping_seed-1: {seed: 1, overrides: {shaping: 0}}
