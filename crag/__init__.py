"""The corrective stage: evaluator, verdict, refining and rewriting."""
