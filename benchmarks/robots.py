"""Unitree's Go1 and G1 as Gymnasium environments, for the walking policies of MuJoCo Playground (Apache-2.0).

`folder` holds each robot's model and policy, as go1.xml and go1.onnx. The robot is told to walk forwards at 0.5 m/s.
"""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np

COMMAND = np.array([0.5, 0, 0])
STEPS, STEP_SECONDS, ACTION_SCALE = 250, 0.02, 0.5
PARTS = {
    "go1": ("home", "local_linvel", "gyro", "imu"),
    "g1": ("knees_bent", "local_linvel_pelvis", "gyro_pelvis", "imu_in_pelvis"),
}
"""The names of each robot's starting pose, its two sensors and its inertial unit."""


class Walk(gymnasium.Env):
    """Each step pays up to 1 for keeping to the commanded speed. An episode is terminated if the robot falls."""

    def __init__(self, folder, robot="go1"):
        self.robot, self.model = robot, mujoco.MjModel.from_xml_path(str(Path(folder, f"{robot}.xml")))
        self.data = mujoco.MjData(self.model)
        pose, velocity, gyro, site = PARTS[robot]
        self.start = self.model.key(pose)
        self.velocity, self.gyro = self.data.sensor(velocity).data, self.data.sensor(gyro).data
        self.orientation = self.data.site(site).xmat
        self.action_space = gymnasium.spaces.Box(-1, 1, (self.model.nu,))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.start.id)
        self.data.qvel[:6] = self.np_random.uniform(-0.2, 0.2, 6)
        mujoco.mj_forward(self.model, self.data)
        self.steps, self.action = 0, np.zeros(self.model.nu)
        return self.observe(), {}

    def step(self, action):
        self.steps, self.action = self.steps + 1, action
        self.data.ctrl[:] = self.start.qpos[7:] + ACTION_SCALE * action
        mujoco.mj_step(self.model, self.data, round(STEP_SECONDS / self.model.opt.timestep))
        has_fallen = bool(self.orientation[8] < 0.5 or self.data.qpos[2] < 0.4 * self.start.qpos[2])
        error = self.velocity[:2] - COMMAND[:2]
        return self.observe(), float(np.exp(-4 * error @ error)), has_fallen, self.steps == STEPS, {}

    def observe(self):
        body = self.velocity, self.gyro, -self.orientation[6:]
        joints = self.data.qpos[7:] - self.start.qpos[7:], self.data.qvel[6:], self.action
        if self.robot == "go1":
            return np.concatenate([*body, *joints, COMMAND], dtype=np.float32)
        phases = 0.06 * np.pi * self.steps + np.array([0, np.pi])
        return np.concatenate([*body, COMMAND, *joints, np.cos(phases), np.sin(phases)], dtype=np.float32)


def fell(episode):
    return not episode.truncated
