"""What learners share: encoding inputs, starts and bounds, hold-outs, calibration and training."""
