"""The demo: a temporary mesh on which scripted agents, with no model behind them, act out a small project."""
