"""What users call: flows, tools, reviews, branches and limits. `gate` admits each effect, and `driving` each run."""
