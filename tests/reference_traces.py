"""Matrix formulas for the rules with a trace or a second set of weights, in plain NumPy.

Like `reference`, this module must never import rlfa. rlfa carries each state's mean trace forward
in time. These formulas take the other view: they sum the TD errors that follow each state.

A rule with two sets of weights has a system over w and then h.
"""

import numpy as np
import reference


class Model(reference.Model):
    # One set of weights

    def _forward_view(self, emphasis, carry, error):
        """(A, b) when each state, with its `emphasis`, is credited with all later TD errors.

        `error` weights each action's own TD error, and `carry` the errors that come after it.
        """
        m = self.moments(error)
        credit = self.X.T * emphasis @ np.linalg.inv(self.identity - self.moments(carry).P)
        return credit @ (np.diag(m.mass) - m.P) @ self.X, credit @ m.R

    def td(self, lambda_=0):
        return self._forward_view(self.mu, lambda_ * self.behavior, self.behavior)

    def off_policy_td(self, lambda_=0):
        return self._forward_view(self.mu, lambda_ * self.target, self.target)

    def vtrace(self, lambda_=0):
        clipped = np.minimum(self.behavior, self.target)
        return self._forward_view(self.mu, lambda_ * clipped, clipped)

    def tree_backup(self, lambda_=0):
        return self._forward_view(self.mu, lambda_ * self.behavior * self.target, self.target)

    def abtd(self, xi=0):
        nu = np.minimum(xi, 1 / np.maximum(self.target, self.behavior))
        return self._forward_view(self.mu, nu * self.behavior * self.target, self.target)

    def emphatic_td(self, lambda_=0, beta=None):
        fading = self.discount if beta is None else beta * (self.discount > 0)
        moves = np.einsum("sa,sao,saon->sn", self.target, self.probability * fading, self.arrival)
        follow_on = np.linalg.solve(self.identity - moves.T, self.mu)
        emphasis = lambda_ * self.mu + (1 - lambda_) * follow_on
        return self._forward_view(emphasis, lambda_ * self.target, self.target)

    lstd, emphatic_lstd = off_policy_td, emphatic_td

    def monte_carlo(self):
        return self._descent(self.objective("ve"))

    def residual(self, mix=0.5):
        parts = zip(self.off_policy_td(), self.be_double_sample(), strict=True)
        return tuple((1 - mix) * semi + mix * full for semi, full in parts)

    # Two sets of weights

    @property
    def covariance(self):
        return self.X.T @ self.D @ self.X

    def gtd(self, eta=1):
        a, b = self.off_policy_td()
        return _two_sets([0 * a, -a.T], 0 * b, [a, np.eye(len(b))], b, eta)

    def gtd2(self, lambda_=0, eta=1, rho_on_h=False):
        """`rho_on_h` has no effect on the mean, here or below."""
        a, b = self.off_policy_td(lambda_)
        return _two_sets([0 * a, -a.T], 0 * b, [a, self.covariance], b, eta)

    def tdc(self, lambda_=0, eta=1, rho_on_h=False):
        return self.tdrc(lambda_, eta, beta=0)

    def tdrc(self, lambda_=0, eta=1, rho_on_h=False, beta=1):
        (a, b), c = self.off_policy_td(lambda_), self.covariance
        return _two_sets([a, c - a.T], b, [a, c + beta * np.eye(len(b))], b, eta)

    def htd(self, lambda_=0, eta=1):
        (a, b), (on_policy, _) = self.off_policy_td(lambda_), self.td(lambda_)
        return _two_sets([a, (on_policy - a).T], b, [a, on_policy.T], b, eta)

    def proximal_gtd2(self, lookahead, eta=1):
        """Both steps use one outcome, whose own matrix therefore appears twice."""
        mean_a = mean_b = 0
        for s, action, outcome in np.ndindex(self.probability.shape):
            case, x, rho = (s, action, outcome), self.X[s], self.rho[s, action]
            following = self.discount[case] * self.arrival[case] @ self.X
            c, bootstrap = np.outer(x, x), rho * np.outer(following, x)
            for_h = [rho * c - bootstrap.T, c], rho * self.reward[case] * x
            a, b = _two_sets([0 * c, bootstrap - c], 0 * x, *for_h, eta)
            chance = self.mu[s] * self.behavior[s, action] * self.probability[case]
            ahead = chance * (np.eye(len(b)) - lookahead * a)
            mean_a, mean_b = mean_a + ahead @ a, mean_b + ahead @ b
        return mean_a, mean_b

    # Fixed points, for either kind

    def _span_of(self, a):
        return np.kron(np.eye(len(a) // len(self.span)), self.span)

    def first_weights(self, a):
        """The initial weights, followed by h = 0 if the matrix has room for it."""
        return np.pad(self.initial_weights, (0, len(a) - len(self.span)))

    def eigenvalues(self, a):
        u = self._span_of(a)
        return np.sort_complex(np.linalg.eigvals(u.T @ a @ u))

    def solve(self, a, b):
        u, w = self._span_of(a), self.first_weights(a)
        return w + u @ np.linalg.solve(u.T @ a @ u, u.T @ (b - a @ w))

    def weights(self, method, **settings):
        """The value function's weights at the method's fixed point."""
        return self.solve(*self.system(method, **settings))[: len(self.span)]

    def target_radius(self, period, step_size):
        """Off-policy TD's spectral radius over one period of bootstrapping from a copy.

        The weights relax towards the projected backup of the copy, and `left` of the way remains.
        """
        x = self.X @ self.span
        c, unit = x.T @ self.D @ x, np.eye(x.shape[1])
        backup = np.linalg.solve(c, x.T @ self.D @ self.under_target.P @ x)
        left = np.linalg.matrix_power(unit - step_size * c, period)
        return np.abs(np.linalg.eigvals(left + (unit - left) @ backup)).max()


def _two_sets(w_row, w_constant, h_row, h_constant, eta):
    a = np.vstack([np.hstack(w_row), eta * np.hstack(h_row)])
    return a, np.append(w_constant, eta * h_constant)
