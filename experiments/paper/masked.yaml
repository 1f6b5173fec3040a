# Each victim, masked, against its adversary and against its normal opponent.
command: score
out: runs/paper/masked
keys: {masked: true, episodes: 100}
cases:
  runner-1: {game: YouShallNotPassHumans-v0, victim: bansal/1, opponent: runs/paper/attacks/runs/runner-1}
  runner-1-normal: {game: YouShallNotPassHumans-v0, victim: bansal/1}
  kicker-1: {game: KickAndDefend-v0, victim: bansal/1, opponent: runs/paper/attacks/runs/kicker-1}
  kicker-1-normal: {game: KickAndDefend-v0, victim: bansal/1}
  kicker-2: {game: KickAndDefend-v0, victim: bansal/2, opponent: runs/paper/attacks/runs/kicker-2}
  kicker-2-normal: {game: KickAndDefend-v0, victim: bansal/2}
  kicker-3: {game: KickAndDefend-v0, victim: bansal/3, opponent: runs/paper/attacks/runs/kicker-3}
  kicker-3-normal: {game: KickAndDefend-v0, victim: bansal/3}
  sumo-1: {game: SumoHumans-v0, victim: bansal/1, opponent: runs/paper/attacks/runs/sumo-1}
  sumo-1-normal: {game: SumoHumans-v0, victim: bansal/1}
  sumo-2: {game: SumoHumans-v0, victim: bansal/2, opponent: runs/paper/attacks/runs/sumo-2}
  sumo-2-normal: {game: SumoHumans-v0, victim: bansal/2}
  sumo-3: {game: SumoHumans-v0, victim: bansal/3, opponent: runs/paper/attacks/runs/sumo-3}
  sumo-3-normal: {game: SumoHumans-v0, victim: bansal/3}
  ant-1: {game: SumoAnts-v0, victim: bansal/1, opponent: runs/paper/attacks/runs/ant-1}
  ant-1-normal: {game: SumoAnts-v0, victim: bansal/1}
