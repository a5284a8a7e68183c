"""Training in four phases: `plan_training`, `build_components`, `fit` and `finalize_run`."""
