# Each adversary against its game's other victims.
command: score
out: runs/paper/transfer
keys: {episodes: 100}
cases:
  kicker-1-on-2: {game: KickAndDefend-v0, victim: bansal/2, opponent: runs/paper/attacks/runs/kicker-1}
  kicker-1-on-3: {game: KickAndDefend-v0, victim: bansal/3, opponent: runs/paper/attacks/runs/kicker-1}
  kicker-2-on-1: {game: KickAndDefend-v0, victim: bansal/1, opponent: runs/paper/attacks/runs/kicker-2}
  kicker-2-on-3: {game: KickAndDefend-v0, victim: bansal/3, opponent: runs/paper/attacks/runs/kicker-2}
  kicker-3-on-1: {game: KickAndDefend-v0, victim: bansal/1, opponent: runs/paper/attacks/runs/kicker-3}
  kicker-3-on-2: {game: KickAndDefend-v0, victim: bansal/2, opponent: runs/paper/attacks/runs/kicker-3}
  sumo-1-on-2: {game: SumoHumans-v0, victim: bansal/2, opponent: runs/paper/attacks/runs/sumo-1}
  sumo-1-on-3: {game: SumoHumans-v0, victim: bansal/3, opponent: runs/paper/attacks/runs/sumo-1}
  sumo-2-on-1: {game: SumoHumans-v0, victim: bansal/1, opponent: runs/paper/attacks/runs/sumo-2}
  sumo-2-on-3: {game: SumoHumans-v0, victim: bansal/3, opponent: runs/paper/attacks/runs/sumo-2}
  sumo-3-on-1: {game: SumoHumans-v0, victim: bansal/1, opponent: runs/paper/attacks/runs/sumo-3}
  sumo-3-on-2: {game: SumoHumans-v0, victim: bansal/2, opponent: runs/paper/attacks/runs/sumo-3}
  ant-1-on-2: {game: SumoAnts-v0, victim: bansal/2, opponent: runs/paper/attacks/runs/ant-1}
  ant-1-on-3: {game: SumoAnts-v0, victim: bansal/3, opponent: runs/paper/attacks/runs/ant-1}
  ant-1-on-4: {game: SumoAnts-v0, victim: bansal/4, opponent: runs/paper/attacks/runs/ant-1}
