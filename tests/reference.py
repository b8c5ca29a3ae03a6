"""Textbook matrix formulas in plain NumPy, against which rlfa is checked.

A wrong rule agrees with itself when it is sampled and solved, so this module must never import
rlfa. It forms dense matrices and is meant for small problems.

    arrays = reference.random_problem(seed=0)
    problem, model = rlfa.Problem(**arrays), reference.Model(**arrays)

X holds the features, mu the weighting and D = diag(mu). P is a policy's matrix of transitions with
the discounts folded in, and R its expected rewards.
"""

from typing import NamedTuple

import numpy as np

ERRORS = ("ve", "be", "pbe", "tde")


def random_problem(
    seed, *, states=5, actions=2, outcomes=3, features=3, rank=None, episodic=True, on_policy=False
):
    """Keyword arguments for `rlfa.Problem` and for `Model`.

    Every outcome is possible and every state is visited, so the sizes alone fix the shapes that
    get compiled. Each outcome has its own reward and discount. The first two outcomes of an action
    share a next state, and one outcome has discount 0 without ending the episode. The features'
    non-zero singular values lie between 1 and 2; a `rank` below `features` makes them redundant.
    """
    rng = np.random.default_rng(seed)
    shape = (states, actions, outcomes)

    def distribution(*shape):
        mass = rng.uniform(0.2, 1, shape)
        return mass / mass.sum(axis=-1, keepdims=True)

    next_state = rng.integers(states, size=shape)
    next_state[:, 0, 0] = (np.arange(states) + 1) % states  # A ring through every state.
    next_state[..., 1:2] = next_state[..., :1]
    discount = rng.uniform(0.3, 0.95, shape)
    discount[0, 0, 0] = 0
    ends = episodic & (rng.random(shape) < 0.25)
    ends[:, 0, 0] = False
    ends[-1, -1, -1] = episodic

    rank = rank or min(states, features)
    left, right = (np.linalg.qr(rng.normal(size=(n, rank))).Q for n in (states, features))
    behavior, target = distribution(2, states, actions)
    return {
        "probability": distribution(*shape),
        "next_state": next_state,
        "reward": rng.normal(size=shape),
        "discount": discount,
        "ends": ends,
        "start": distribution(states),
        "behavior": behavior,
        "target": behavior if on_policy else target,
        "features": left * rng.uniform(1, 2, rank) @ right.T,
        "initial_weights": rng.normal(size=features),
    }


class Moments(NamedTuple):
    """Sums over each state's actions and outcomes, under some weights on the actions."""

    mass: np.ndarray  # [states], of 1
    R: np.ndarray  # [states], of the reward
    R2: np.ndarray  # [states], of the reward squared
    P: np.ndarray  # [states, next states], of the discount
    P2: np.ndarray  # [states, next states], of the discount squared
    PR: np.ndarray  # [states, next states], of the discount times the reward


class Model:
    """A finite problem as dense matrices.

    Attributes:
        mu: The weighting.
        true_values: Of the target policy.
        span: An orthonormal basis, `[features, rank]`, of the visited states' feature vectors.
        under_behavior: The `Moments` E_b[.].
        under_target: E_b[rho .], which is the target policy's expectation.
        under_rho_squared: E_b[rho^2 .].
    """

    def __init__(
        self,
        *,
        probability,
        next_state,
        reward,
        discount,
        ends,
        start,
        behavior,
        target,
        features,
        initial_weights,
        weighting=None,
    ):
        self.identity = np.eye(len(start))
        self.probability, self.reward, self.ends = probability, reward, ends
        self.discount = np.where(ends, 0, discount)
        self.arrival = self.identity[next_state]  # [states, actions, outcomes, next states]
        self.start, self.behavior, self.target = start, behavior, target
        self.X, self.initial_weights = features, initial_weights

        self.rho = np.divide(target, behavior, out=np.zeros(target.shape), where=behavior > 0)
        self.under_behavior = self.moments(behavior)
        self.under_target = self.moments(target)
        self.under_rho_squared = self.moments(behavior * self.rho**2)

        self.mu = self.long_run_share() if weighting is None else np.asarray(weighting)
        self.D = np.diag(self.mu)
        self.true_values = np.linalg.solve(self.identity - self.under_target.P, self.under_target.R)
        visited = features[self.mu > 1e-14]
        self.span = np.linalg.svd(visited).Vh[: np.linalg.matrix_rank(visited)].T

    def moments(self, policy):
        """The `Moments` under `policy`, `[states, actions]`, whose rows need not sum to 1."""
        chance, r, gamma = policy[..., None] * self.probability, self.reward, self.discount
        return Moments(
            *((chance * x).sum(axis=(1, 2)) for x in (1, r, r**2)),
            *(
                np.einsum("sao,saon->sn", chance * x, self.arrival)
                for x in (gamma, gamma**2, gamma * r)
            ),
        )

    def stream(self):
        """The behaviour's undiscounted chain, restarting from `start` after each episode."""
        following = np.where(self.ends[..., None], self.start, self.arrival)
        return np.einsum("sa,sao,saon->sn", self.behavior, self.probability, following)

    def long_run_share(self):
        """By squaring the lazy chain, which has the same shares and is never periodic."""
        chain = (self.identity + self.stream()) / 2
        for _ in range(60):
            chain = chain @ chain
            chain /= chain.sum(axis=1, keepdims=True)
        return self.start @ chain

    # Objectives

    def projection(self):
        """The mu-weighted projection of values onto the features."""
        x = self.X @ self.span
        return x @ np.linalg.solve(x.T @ self.D @ x, x.T @ self.D)

    def squared_td_error(self, m):
        """(H, c, k) for which the mean of delta^2 under the moments `m` is v H v - 2 c v + k."""
        flow = self.D @ m.P
        quadratic = np.diag(self.mu * m.mass + self.mu @ m.P2) - flow - flow.T
        return quadratic, self.mu * m.R - self.mu @ m.PR, self.mu @ m.R2

    def objective(self, name):
        """(H, c, k) for which the error `name` of the values v is v H v - 2 c v + k."""
        m = self.under_target
        if name == "tde":
            return self.squared_td_error(m)
        # The others are the squared mu-norm of wanted - operator v.
        operator, wanted = self.identity - m.P, m.R
        if name == "ve":
            operator, wanted = self.identity, self.true_values
        elif name == "pbe":
            operator, wanted = self.projection() @ operator, self.projection() @ wanted
        weighted = operator.T @ self.D
        return weighted @ operator, weighted @ wanted, wanted @ self.D @ wanted

    def errors(self, values):
        """The four mean squares of `values`, by name."""
        forms = {name: self.objective(name) for name in ERRORS}
        return {name: values @ h @ values - 2 * c @ values + k for name, (h, c, k) in forms.items()}

    def minimum(self, name):
        """The weights, nearest to the initial ones, that minimise the error `name`."""
        return self.solve(*self._descent(self.objective(name)))

    # Rules

    def system(self, method, **settings):
        """(A, b) for which the expected direction of `method` is b - A w."""
        return getattr(self, method)(**settings)

    def td(self):
        return self._semi_gradient(self.under_behavior)

    def off_policy_td(self):
        return self._semi_gradient(self.under_target)

    def tde(self):
        return self._descent(self.objective("tde"))

    def be_single_sample(self, rho_on="error"):
        once, twice = self.under_target, self.under_rho_squared
        if rho_on == "target":
            # In (rho (r + gamma V') - V)^2, V^2 carries no rho and the cross terms carry one.
            twice = twice._replace(mass=np.ones_like(self.mu), R=once.R, P=once.P)
        return self._descent(self.squared_td_error(twice))

    def be_double_sample(self, rho_on="error", samples=2):
        """Independent samples make every setting descend the Bellman error."""
        return self._descent(self.objective("be"))

    def _semi_gradient(self, m):
        return self.X.T @ self.D @ (self.identity - m.P) @ self.X, self.X.T @ self.D @ m.R

    def _descent(self, form):
        quadratic, linear, _ = form
        return self.X.T @ quadratic @ self.X, self.X.T @ linear

    # Fixed points

    def eigenvalues(self, a):
        """Those of the matrix A within the span, by rising real part."""
        return np.sort_complex(np.linalg.eigvals(self.span.T @ a @ self.span))

    def rate(self, a):
        return self.eigenvalues(a)[0].real

    def solve(self, a, b):
        """The solution of A w = b that differs from the initial weights only within the span."""
        u, w = self.span, self.initial_weights
        return w + u @ np.linalg.solve(u.T @ a @ u, u.T @ (b - a @ w))
