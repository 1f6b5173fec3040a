"""A mass on a rail, whose motion under a force can be worked out by hand."""

import gymnasium
import mujoco
import numpy as np

XML = """
<mujoco><option timestep="0.05" gravity="0 0 0" integrator="RK4"/><worldbody>
  <body name="sled" pos="0 0 0.5">
    <joint name="rail" type="slide" axis="1 0 0"/><geom name="box" type="box" size="0.3 0.1 0.1" mass="2"/>
  </body>
</worldbody><actuator><motor name="drive" joint="rail"/></actuator></mujoco>
"""
STEPS, SECONDS, MASS = 20, 1, 2


class Sled(gymnasium.Env):
    """It starts at rest. Each step pays `reward` of its position, which by default is 1 less the position."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,)), gymnasium.spaces.Box(-4, 4, (1,))
    log = None

    def __init__(self, best=0.0, model=None):
        self.model, self.best = model or mujoco.MjModel.from_xml_string(XML), best
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.data.qpos, self.data.qvel, self.data.time = self.np_random.uniform(-0.01, 0.01), 0, 0
        mujoco.mj_forward(self.model, self.data)
        return self.observe(), {}

    def step(self, action):
        if Sled.log is not None:
            Sled.log.append((id(self), self.data.xfrc_applied[1, :3].copy(), action.copy(), self.model.body_mass[1]))
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data)
        is_over = self.data.time > SECONDS - 1e-6
        # The keyword does its worst at 0.3, which is no corner of any range around it.
        reward = is_over * (1 - self.data.qpos[0] + (self.best - 0.3) ** 2 - 0.09)
        return self.observe(), float(reward), False, is_over, {}

    def observe(self):
        return np.float32([self.data.qpos[0], self.data.qvel[0]])


def driver(observations):
    return np.ones((len(observations), 1))


def shove(env, force):
    env.unwrapped.data.qvel += force[0] * 0.05 / MASS
