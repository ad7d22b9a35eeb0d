"""Deep Q-learning and its variants, on any gymnasium environment with discrete actions."""
