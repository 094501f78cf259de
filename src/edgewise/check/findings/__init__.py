"""What a reviewer should be told about: in the steps, in the prompts, and against the lock."""
