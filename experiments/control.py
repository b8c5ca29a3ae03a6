"""Control: the cliff, GLIE, maximisation bias, divergence, and DQN played in Gymnasium."""

import gymnasium
import numpy as np
from common import by_label, mean_and_error, run, show

import rlfa


def played(results: rlfa.Results, label: str, seed: int, episodes: int = 10) -> float:
    """The mean return of a seed's last greedy policy, in Gymnasium's own environment."""
    env, policy, total = gymnasium.make("CartPole-v1"), results.policy(label, seed), 0.0
    for episode in range(episodes):
        obs, over = env.reset(seed=episodes * seed + episode)[0], False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            total, over = total + reward, terminated or truncated
    return total / episodes


def tables() -> None:
    with run("cliff") as results:
        sampled = {label: result["sampled"] for label, result in by_label(results).items()}
        show("q_learning, greedy value", sampled["q_learning"]["greedy_value"], -13)
        limits = {"q_learning": -50.800048, "sarsa": -20.707677, "expected_sarsa": -20.707677}
        for label, limit in limits.items():
            show(f"{label}, online return", sampled[label]["online_return"], limit)

    with run("glie") as results:
        for label, limit in zip(by_label(results), (0.839519, 0.9, 0.9), strict=True):
            show(f"{label}, value of A", by_label(results)[label]["sampled"]["values"][0], limit)

    with run("maximization_bias") as results:
        for label, result in by_label(results).items():
            estimates = results.data[result["group"]]["mean_start_estimate"].values
            show(f"{label}, highest estimate", estimates.max(), 0)

    with run("baird_control") as results:
        for label, result in by_label(results).items():
            show(f"{label}, diverged seeds", result["sampled"]["diverged"])


def networks() -> None:
    with run("dqn") as results:
        for label, result in by_label(results).items():
            scores = [played(results, label, seed) for seed in range(result["sampled"]["seeds"])]
            show(f"{label}, median seed's score", np.median(scores), 475, "Gymnasium's threshold")
            show(f"{label}, seeds at 475 or more", f"{sum(x >= 475 for x in scores)}/{len(scores)}")

    with run("dqn_ablation") as results:
        for label, result in by_label(results).items():
            for step, returns in zip(
                ("small", "large"), results.data[result["group"]]["late_return"].values, strict=True
            ):
                show(f"{label}, {step} steps, late return", mean_and_error(returns))


if __name__ == "__main__":
    rlfa.configure()
    tables()
    networks()
