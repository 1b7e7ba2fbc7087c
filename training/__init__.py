"""The recipe for the evaluator: examples, fine-tuning and calibration."""
