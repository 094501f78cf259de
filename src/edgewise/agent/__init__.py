"""`ask` and `Agent`. The loop itself is `loop.Loop.run`."""
