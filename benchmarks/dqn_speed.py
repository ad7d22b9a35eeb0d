"""Environment steps per second of examples.dqn beside Stable-Baselines3's DQN, with equal settings.

python -m benchmarks.dqn_speed cartpole
python -m benchmarks.dqn_speed pong

Both use one environment, plain DQN, the same network, batch, ratio of updates, gradient clipping and epsilon, and
neither evaluates.
"""

import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.report import add_choices, make_parser, show
from benchmarks.turns import Contender, Turns, race

SHARED = {"envs": 1, "warmup": 200, "steps_per_update": 4, "final_epsilon": 0.05, "clip_norm": 10.0, "capacity": 50_000}
TASKS: dict[str, dict[str, Any]] = {
    "cartpole": {"env": "CartPole-v1", "hidden": 128, "batch_size": 64, "target_period": 128},
    "pong": {"env": "ALE/Pong-v5", "hidden": 512, "batch_size": 32, "target_period": 1000},
}
STEPS_IN_A_TURN = {"cartpole": 2000, "pong": 200}
ENDLESS = 10**9


def run_towerpack(task: dict[str, Any], threads: int, turn: int, end_turn: Callable[[], None]) -> None:
    import towerpack as tp
    from examples.dqn.run_folder import settle
    from examples.dqn.train import train

    class Turns(tp.Callback):
        def _trigger_step(self) -> None:
            if self.global_step * task["steps_per_update"] % turn == 0:
                end_turn()

    tp.logger.setLevel("ERROR")
    plain = {"double": False, "dueling": False, "n_step": 1, "huber_delta": 1.0, "exploration_steps": 1, "hold": 1}
    chosen = {**task, **plain, "steps": ENDLESS, "eval_period": ENDLESS, "eval_episodes": 0, "threads": threads}
    with tempfile.TemporaryDirectory() as folder:
        train(*settle(Path(folder), chosen), Path(folder), [Turns()])


def run_stable_baselines(task: dict[str, Any], threads: int, turn: int, end_turn: Callable[[], None]) -> None:
    import gymnasium
    import stable_baselines3
    import torch

    from examples.dqn.environments import make_env

    if threads:
        torch.set_num_threads(threads)
    if task["env"].startswith("ALE/"):
        env: Any = gymnasium.wrappers.FrameStackObservation(make_env(task["env"], {}), 4)
        policy, network = "CnnPolicy", {}
    else:
        env, policy, network = gymnasium.make(task["env"]), "MlpPolicy", {"net_arch": [task["hidden"]] * 2}
    agent = stable_baselines3.DQN(
        policy,
        env,
        buffer_size=task["capacity"],
        learning_starts=task["warmup"],
        batch_size=task["batch_size"],
        train_freq=task["steps_per_update"],
        target_update_interval=task["target_period"] * task["steps_per_update"],
        exploration_fraction=1 / ENDLESS,
        exploration_final_eps=task["final_epsilon"],
        max_grad_norm=task["clip_norm"],
        policy_kwargs=network,
    )

    def after_step(*_: Any) -> bool:
        if agent.num_timesteps > task["warmup"] and (agent.num_timesteps - task["warmup"]) % turn == 0:
            end_turn()
        return True

    agent.learn(ENDLESS, after_step)


def play(turns: Turns, library: str, name: str, threads: int) -> None:
    def end_turn() -> None:
        turns.end(STEPS_IN_A_TURN[name])
        turns.begin()

    turns.begin()
    LIBRARIES[library]({**SHARED, **TASKS[name]}, threads, STEPS_IN_A_TURN[name], end_turn)


LIBRARIES = {"towerpack": run_towerpack, "Stable-Baselines3": run_stable_baselines}


def main() -> None:
    parser = make_parser(__doc__, seconds=0.5, has_peers=False)
    add_choices(parser, "tasks", TASKS)
    parser.add_argument("--threads", type=int, nargs="+", default=[0, 1], help="for both; 0 is each one's default")
    args = parser.parse_args()
    for name, threads in itertools.product(args.tasks, args.threads):
        field = [Contender(one, play, {"library": one, "name": name, "threads": threads}) for one in LIBRARIES]
        title = f"DQN on {TASKS[name]['env']}, threads: {threads or 'default'}"
        show(title, "environment steps/s", race(field, args.rounds, args.seconds))


if __name__ == "__main__":
    main()
