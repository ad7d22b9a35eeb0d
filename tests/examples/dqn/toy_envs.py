"""Tiny environments whose right answers are known. `tests.examples.dqn.toy_envs:Corridor-v0` names one."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from examples.dqn import run_folder


class Corridor(gym.Env):
    """Three cells. Action 1 moves right, and pays 1 for leaving the last cell; 0 moves left; 2 would pay 5."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(3))
        return self.cell, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        if action == 2:
            raise AssertionError("an illegal action was taken")
        left = action == 1 and self.cell == 2
        self.cell = min(max(self.cell + 2 * action - 1, 0), 2)
        return self.cell, float(left), left, False, {"action_mask": np.array([1, 1, 0], np.int8)}

    def render(self):
        return np.eye(3)[self.cell][None, :, None] * np.ones((2, 3, 3))


def corridor_values(gamma):
    """Q* for each cell and legal action."""
    return np.array([[gamma**3, gamma**2], [gamma**3, gamma], [gamma**2, 1]])


class Echo(gym.Env):
    """Has any spaces, remembers the last action, and pays `reward` for each of three steps."""

    def __init__(self, observations=None, actions=None, reward=1.0, mask=None, render_mode=None):
        self.observation_space = observations or spaces.Box(0, 1, (2,))
        self.action_space = actions or spaces.Discrete(2)
        self.reward, self.info = reward, {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time, self.seen = 0, self.observation_space.sample()
        return self.seen, self.info

    def step(self, action):
        self.time, self.action, self.seen = self.time + 1, action, self.observation_space.sample()
        return self.seen, self.reward, self.time == 3, False, self.info


class EchoWithMaskMethod(Echo):
    def action_masks(self):
        return [False, True]


for toy in (Corridor, Echo, EchoWithMaskMethod):
    gym.register(f"{toy.__name__}-v0", toy)

CORRIDOR = f"{__name__}:Corridor-v0"


def settle(folder, **chosen):
    """Settings and task for a short run in the corridor."""
    short = {"env": CORRIDOR, "steps": 300, "warmup": 40, "hidden": 16, "batch_size": 16, "target_period": 10}
    short |= {"steps_per_update": 4.0, "envs": 4, "n_step": 1, "double": False, "hold": 1.0}
    return run_folder.settle(folder, {**short, "eval_period": 100, "eval_episodes": 4, "episode_limit": 6, **chosen})
