"""The variational equations of a run: its sensitivities and its Lyapunov exponents."""
