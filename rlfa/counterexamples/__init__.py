"""The search for a small problem on which a rule is unstable."""
