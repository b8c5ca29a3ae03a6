"""A user's own loss or rule, in a file beside the config."""

import json

import pytest

MINE = """
    import jax
    import rlfa
    from rlfa import losses

    print("loading")

    def shifted(v_tm1, r_t, discount_t, v_t, rho, *, bonus=0.0):
        return losses.off_policy_td_loss(v_tm1, r_t + bonus, discount_t, v_t, rho)

    def either(v_tm1, r_t, discount_t, v_t, rho, *, full):
        loss = losses.tde_loss if full > 0.5 else losses.off_policy_td_loss
        return loss(v_tm1, r_t, discount_t, v_t, rho)

    class Reward(rlfa.Rule):
        gain: float = 1.0

        def update(self, value_fn, weights, trace, t):
            value, gradient = jax.value_and_grad(value_fn)(weights, t.obs)
            return (self.gain * t.reward - value) * gradient, trace
    """


def config(method):
    return f"problem: a_split\nmethods:\n  - {method}\n"


@pytest.mark.parametrize(
    ("method", "values"),
    [
        ("{loss: mine.py:shifted, bonus: [0, 1]}", [[0.5, 1, 0], [2.5, 2, 1]]),
        ("{loss: mine.py:either, full: [0, 0.75]}", [[0.5, 1, 0], [0.5, 0.75, 0.25]]),
        ("{rule: mine.py:Reward, gain: [1, 3]}", [[0, 1, 0], [0, 3, 0]]),
        ("{loss: rlfa.losses:tde_loss}", [[0.5, 0.75, 0.25]]),
        ("{loss: rlfa.losses:be_double_sample_loss, samples: 2}", [[0.5, 1, 0]]),
    ],
)
def test_a_users_method_is_solved_under_each_setting(cli, write, method, values):
    write(MINE, "mine.py")
    summary = json.loads(cli("solve", write(config(method)), "--json").stdout)
    found = [result["exact"]["values"] for result in summary["problems"][0]["results"]]
    assert found == [pytest.approx(row, abs=1e-9) for row in values]


def test_an_edit_to_the_file_takes_effect_in_the_same_process(write, solve):
    for bonus in (1, 2):
        write(MINE.replace("bonus=0.0", f"bonus={bonus}"), "mine.py")
        (problem,) = solve(config("{loss: mine.py:shifted}")).summary["problems"]
        assert problem["results"][0]["exact"]["values"][2] == pytest.approx(bonus)


LOSS = "def mine(v, r, discount, v_next, rho):\n    return "
RULE = "import rlfa\nclass Mine(rlfa.Rule):\n    def update(self, f, w, trace, t):\n        return "


@pytest.mark.parametrize(
    ("code", "method", "causes"),
    [
        ("", "{loss: other.py:mine}", ["no file", "other.py"]),
        ("", "{loss: mine.py}", ["file.py:name"]),
        ("", "{loss: no_such_package:mine}", ["ModuleNotFoundError"]),
        (LOSS + "v", "{loss: mine.py:mien}", ["did you mean 'mine'?"]),
        (LOSS + "v", "{loss: mine.py:mine, delta: 1}", ["unknown key 'delta'"]),
        (LOSS + "v +", "{loss: mine.py:mine}", ["SyntaxError", "line 2"]),
        ("\n1 / 0", "{loss: mine.py:mine}", ["ZeroDivisionError", "mine.py, line 1"]),
        (LOSS + "typo", "{loss: mine.py:mine}", ["NameError", "mine.py, line 2"]),
        (LOSS + "v if r > 0 else -v", "{loss: mine.py:mine}", ["Tracer", "mine.py, line 2"]),
        (LOSS + "None", "{loss: mine.py:mine}", ["the rule fails"]),
        ("def mine(v, r): return v", "{loss: mine.py:mine}", ["as off_policy_td_loss is"]),
        (LOSS.replace("rho", "rho, k") + "v", "{loss: mine.py:mine}", ["needs the key 'k'"]),
        (LOSS + "v", "{rule: mine.py:mine}", ["not a subclass of rlfa.Rule"]),
        (RULE + "w", "{rule: mine.py:Mine}", ["must return a pair"]),
        (RULE + "w[:1], trace", "{rule: mine.py:Mine}", ["direction", "[1]", "[3]"]),
    ],
)
def test_broken_code_is_bad_input(cli, write, code, method, causes):
    write(code, "mine.py")
    path = write(config(method))
    result = cli("solve", path)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"rlfa: {path}, line 3: methods.0")
    assert [cause for cause in causes if cause not in result.stderr] == []
