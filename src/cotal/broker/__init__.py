"""The nats-server process: its binary, config, keys, JWTs and grants."""
